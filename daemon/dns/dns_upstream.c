/* The servers of one resolv.conf need not agree: the first may know names that the second denies.
 * So a stand-in's records are taken at once, but its denial only once the lead has had its time. */
#include "dns/dns_upstream.h"

#include "dns/dns_exchange.h"
#include "log/log.h"
#include "settings/settings.h"

enum {
    HEAD_START_MS = 200,
    RESEND_MS = 1000,
    SILENCES_TO_GIVE_UP = 3,
    SILENT_FOR_MS = 30000,
};

struct dns_upstream {
    const struct dns_route *route;
    const struct dns_question *question;
    dns_upstream_done *done;
    void *context;
    struct dns_exchange exchanges[RESOLV_CONF_MOST_SERVERS]; /* the lead's comes first */
    size_t count;
    size_t started;
    struct dns_standing *standing; /* the lead's */
    struct dns_standing unshared_standing;
    struct buffer held; /* the best reply so far, if it may not yet be passed on */
    int64_t next_start_ms;
    int64_t resend_ms;
    int64_t lead_until_ms;
    int64_t deadline_ms;
    ev_timer timer;
};

void dns_upstream_cancel(struct dns_upstream *upstream)
{
    if (!upstream)
        return;
    for (size_t i = 0; i < upstream->started; i++)
        dns_exchange_end(&upstream->exchanges[i]);
    ev_timer_stop(worker_loop(), &upstream->timer);
    buffer_free(&upstream->held);
    free(upstream);
}

static void finish(struct dns_upstream *upstream)
{
    dns_upstream_done *done = upstream->done;
    void *context = upstream->context;
    struct buffer reply = upstream->held;
    upstream->held = (struct buffer){0};
    dns_upstream_cancel(upstream);
    done(context, reply.failed ? NULL : reply.data, reply.length);
    buffer_free(&reply);
}

static void report(const struct dns_exchange *exchange, const char *cause)
{
    LOG_RATIONED(LOG_WARN, LOG_DNS, "name server failed",
                 LOG_TEXT("server", address_text(&exchange->server).text),
                 LOG_TEXT("error", cause));
}

static bool holds_answer(const struct dns_upstream *upstream)
{
    return upstream->held.length > 0 && !dns_reply_is_failure(upstream->held.data);
}

static bool is_any_running(const struct dns_upstream *upstream)
{
    for (size_t i = 0; i < upstream->started; i++)
        if (dns_exchange_is_running(&upstream->exchanges[i]))
            return true;
    return false;
}

static void start_those_due(struct dns_upstream *upstream)
{
    while (upstream->started < upstream->count && !holds_answer(upstream) &&
           (worker_now_ms() >= upstream->next_start_ms || !is_any_running(upstream))) {
        bool is_lead = upstream->started == 0;
        struct dns_exchange *exchange = &upstream->exchanges[upstream->started++];
        bool is_asked = is_lead && upstream->route->server.port != 0;
        struct place place = *upstream->route->place;
        /* The loopback of resolv.conf is the daemon's, not the pod's. */
        if (!is_asked && ip_is_loopback(&exchange->server.ip))
            place.number = 0;
        if (!dns_exchange_start(exchange, &place, is_asked ? &upstream->route->client : NULL))
            report(exchange, strerror(errno));
        else if (!is_lead || !upstream->standing->is_slow)
            upstream->next_start_ms =
                worker_now_ms() + MIN(HEAD_START_MS, settings.dns_timeout_ms / 4);
    }
}

static void start_timer(struct dns_upstream *upstream)
{
    int64_t due_ms = MIN(upstream->deadline_ms, upstream->resend_ms);
    if (holds_answer(upstream))
        due_ms = MIN(due_ms, upstream->lead_until_ms);
    else if (upstream->started < upstream->count)
        due_ms = MIN(due_ms, upstream->next_start_ms);
    worker_start_timer(&upstream->timer, MAX(due_ms - worker_now_ms(), 1));
}

static void note_silent_lead(struct dns_upstream *upstream)
{
    struct dns_standing *standing = upstream->standing;
    standing->is_slow = true;
    if (worker_now_ms() >= standing->silent_until_ms && ++standing->silences >= SILENCES_TO_GIVE_UP)
        standing->silent_until_ms = worker_now_ms() + SILENT_FOR_MS;
}

/* Takes whatever step is due. */
static void advance(struct dns_upstream *upstream)
{
    start_those_due(upstream);
    int64_t now_ms = worker_now_ms();
    bool lead_runs = dns_exchange_is_running(&upstream->exchanges[0]);
    bool can_answer = holds_answer(upstream) && (!lead_runs || now_ms >= upstream->lead_until_ms);
    if (!can_answer && is_any_running(upstream) && now_ms < upstream->deadline_ms) {
        start_timer(upstream);
        return;
    }
    if (lead_runs) {
        report(&upstream->exchanges[0], "no reply in time");
        note_silent_lead(upstream);
    }
    finish(upstream);
}

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dns_upstream *upstream = CONTAINER_OF(timer, struct dns_upstream, timer);
    if (worker_now_ms() >= upstream->resend_ms) {
        upstream->resend_ms = worker_now_ms() + RESEND_MS;
        for (size_t i = 0; i < upstream->started; i++)
            dns_exchange_resend(&upstream->exchanges[i]);
    }
    advance(upstream);
}

static void on_reply(struct dns_exchange *exchange, const uint8_t *reply, size_t length)
{
    struct dns_upstream *upstream = exchange->context;
    bool is_lead = exchange == upstream->exchanges;
    /* A pod that hears of its own server's failure goes on to the next that it knows. */
    bool is_final = is_lead ? upstream->route->server.port != 0 || !dns_reply_is_failure(reply)
                            : !dns_reply_is_failure(reply) &&
                                  (dns_reply_has_answers(reply) || dns_reply_is_cut(reply));
    if (is_lead)
        *upstream->standing = (struct dns_standing){0};
    else if (is_final)
        upstream->standing->is_slow = true;
    if (is_final || !holds_answer(upstream)) {
        buffer_free(&upstream->held);
        buffer_append(&upstream->held, reply, length);
    }
    dns_exchange_end(exchange);
    (is_final ? finish : advance)(upstream);
}

static void on_failed(struct dns_exchange *exchange, const char *cause)
{
    report(exchange, cause);
    dns_exchange_end(exchange);
    advance(exchange->context);
}

static void add_server(struct dns_upstream *upstream, const struct address *server)
{
    upstream->exchanges[upstream->count++] = (struct dns_exchange){
        on_reply, on_failed, upstream, .question = upstream->question, .server = *server};
}

static void choose_servers(struct dns_upstream *upstream, const struct resolv_conf *conf)
{
    const struct dns_route *route = upstream->route;
    size_t lead = 0;
    while (route->server.port != 0 && lead < conf->server_count &&
           !address_equal(&conf->servers[lead], &route->server))
        lead++;
    upstream->standing = &upstream->unshared_standing;
    if (route->server.port != 0 && (lead == conf->server_count || upstream->question->is_foreign ||
                                    ip_is_loopback(&route->server.ip))) {
        add_server(upstream, &route->server);
        return;
    }
    if (route->standings)
        upstream->standing = &route->standings[lead];
    for (size_t i = 0; i < conf->server_count; i++)
        add_server(upstream, &conf->servers[(lead + i) % conf->server_count]);
}

struct dns_upstream *dns_upstream_start(const struct dns_route *route,
                                        const struct dns_question *question,
                                        dns_upstream_done *done, void *context)
{
    const struct resolv_conf *conf = resolv_conf_get();
    struct dns_upstream *upstream = conf ? malloc(sizeof *upstream) : NULL;
    if (!upstream)
        return NULL;
    int64_t now_ms = worker_now_ms();
    *upstream = (struct dns_upstream){route,
                                      question,
                                      done,
                                      context,
                                      .resend_ms = now_ms + RESEND_MS,
                                      .deadline_ms = now_ms + settings.dns_timeout_ms};
    choose_servers(upstream, conf);
    bool is_given_up = now_ms < upstream->standing->silent_until_ms;
    upstream->lead_until_ms = now_ms + (is_given_up ? 0 : settings.dns_timeout_ms / 2);
    ev_init(&upstream->timer, on_timer);
    start_those_due(upstream);
    if (!is_any_running(upstream)) {
        dns_upstream_cancel(upstream);
        return NULL;
    }
    start_timer(upstream);
    return upstream;
}
