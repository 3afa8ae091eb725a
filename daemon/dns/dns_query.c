#include "dns/dns_query.h"

#include "base/clock.h"
#include "base/dice.h"
#include "io/conntrack.h"
#include "log/log.h"
#include "mesh/route/dns_names.h"
#include "settings/settings.h"
#include "telemetry/dns_metrics.h"

enum {
    /* A new pod can ask before its record has come. That is rare and brief, so its queries poll. */
    RECORD_POLL_MS = 25
};

struct dns_query {
    struct dns_asker asker;
    struct dns_route route;
    dns_query_done *done;
    void *context;
    struct dns_question question;
    int64_t start_ms;
    int64_t forwarded_us;
    ev_timer turn; /* the first, and any further looks for the pod's record */
    struct dns_upstream *upstream;
    struct dns_series *series;
    uint8_t bytes[];
};

void dns_query_cancel(struct dns_query *query)
{
    if (!query)
        return;
    ev_timer_stop(worker_loop(), &query->turn);
    dns_upstream_cancel(query->upstream);
    if (query->series)
        dns_metrics_close(query->series);
    pod_unref(query->asker.pod);
    free(query);
}

static void log_reply(const struct dns_query *query, const uint8_t *reply, const char *outcome)
{
    char name[DNS_NAMES_SIZE];
    LOG_FIELDS(
        LOG_DEBUG, LOG_DNS, "query complete", LOG_TEXT("src.workload", query->asker.pod->name),
        LOG_TEXT("src.namespace", query->asker.pod->namespace),
        LOG_TEXT("name", dns_question_name(&query->question, name, sizeof name) ? name : NULL),
        LOG_NUMBER("type", query->question.type), LOG_NUMBER("code", dns_reply_code(reply)),
        LOG_TEXT("outcome", outcome));
}

static void finish(struct dns_query *query, struct buffer *reply, const char *outcome)
{
    dns_query_done *done = query->done;
    void *context = query->context;
    if (!reply->failed)
        log_reply(query, reply->data, outcome);
    dns_query_cancel(query);
    done(context, reply->failed ? NULL : reply->data, reply->length);
    buffer_free(reply);
}

static void fail(struct dns_query *query, ns_rcode code, const char *outcome)
{
    struct buffer reply = {0};
    dns_write_error(&query->question, code, &reply);
    finish(query, &reply, outcome);
}

static void on_upstream_done(void *context, const uint8_t *bytes, size_t length)
{
    struct dns_query *query = context;
    query->upstream = NULL;
    dns_metrics_forwarded(query->series, !bytes || dns_reply_is_failure(bytes),
                          clock_monotonic_us() - query->forwarded_us);
    if (!bytes) {
        fail(query, ns_r_servfail, "no name server replied");
        return;
    }
    struct dns_memory *memory = query->asker.memory;
    if (memory && query->question.is_foreign)
        dns_cache_clear(&memory->cache); /* the pod may have changed a record */
    else if (memory)
        dns_cache_add(&memory->cache, &query->route.server, &query->question, bytes, length);
    struct buffer reply = {0};
    dns_write_forwarded(&query->question, bytes, length, &reply);
    finish(query, &reply, "forwarded");
}

/* The server that the pod meant, or a port of 0. */
static struct address find_server(const struct dns_asker *asker)
{
    if (asker->listener.port == 0 || !settings.dns_follows_pod)
        return asker->server;
    struct origin origin;
    int cause = conntrack_ask_keeper(&asker->pod->place, IPPROTO_UDP, &asker->client,
                                     &asker->listener, &origin);
    struct address server = origin.destination;
    if (cause != 0 && cause != ENOENT)
        LOG_RATIONED(LOG_WARN, LOG_DNS, "cannot tell which name server was asked",
                     LOG_TEXT("pod", asker->pod->name), LOG_TEXT("error", strerror(cause)));
    /* A query straight to the proxy names no server. */
    bool is_redirected = server.port == NS_DEFAULTPORT && !address_equal(&server, &asker->listener);
    return is_redirected ? server : (struct address){0};
}

static void choose_route(struct dns_query *query)
{
    struct dns_asker *asker = &query->asker;
    query->route = (struct dns_route){&asker->pod->place, find_server(asker), asker->client.ip,
                                      asker->memory ? asker->memory->standings : NULL};
}

/* Needs a route. */
static void forward(struct dns_query *query)
{
    struct dns_memory *memory = query->asker.memory;
    struct buffer reply = {0};
    if (memory && dns_cache_find(&memory->cache, &query->route.server, &query->question, &reply)) {
        finish(query, &reply, "answered from the cache");
        return;
    }
    if (!query->asker.may_wait) {
        fail(query, ns_r_servfail, "too many queries at once");
        return;
    }
    query->forwarded_us = clock_monotonic_us();
    query->upstream = dns_upstream_start(&query->route, &query->question, on_upstream_done, query);
    if (!query->upstream)
        on_upstream_done(query, NULL, 0);
}

/* Of the pods in the daemon's own namespace, only a file's has a key of its own. */
static bool is_host(const struct pod *pod)
{
    return !pod->has_namespace && pod->certificate_key;
}

static bool find_in_mesh(const struct dns_query *query, const struct workload *client,
                         struct dns_names_answer *answer)
{
    const struct dns_question *question = &query->question;
    char name[DNS_NAMES_SIZE];
    if (question->class != ns_c_in || (question->type != ns_t_a && question->type != ns_t_aaaa) ||
        !dns_question_name(question, name, sizeof name))
        return false;
    struct dns_names_query search = {
        .client = client, .name = name, .v4 = question->type == ns_t_a, .dice = dice_roll()};
    /* A dedicated proxy shares its resolv.conf with its workload, as does a host's. */
    const struct resolv_conf *conf =
        settings.dedicated || is_host(query->asker.pod) ? resolv_conf_get() : NULL;
    if (conf) {
        search.search_domains = conf->search.domains;
        search.search_domain_count = conf->search.count;
    }
    bool found = dns_names_find(mesh_lock(), &search, answer);
    mesh_unlock();
    return found;
}

static void answer_for(struct dns_query *query, const struct workload *client)
{
    struct dns_names_answer answer;
    if (!client || !find_in_mesh(query, client, &answer)) {
        choose_route(query);
        forward(query);
        return;
    }
    struct buffer reply = {0};
    dns_write_addresses(&query->question, *answer.alias ? answer.alias : NULL, answer.addresses,
                        answer.count, &reply);
    finish(query, &reply, "answered from the mesh");
}

static void on_turn(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dns_query *query = CONTAINER_OF(timer, struct dns_query, turn);
    struct dns_question *question = &query->question;
    const struct pod *pod = query->asker.pod;
    ns_rcode fault =
        dns_read_query(query->bytes, question->query_length, question->over_tcp, question);
    const struct workload *client =
        workload_ref(mesh_find_local(mesh_lock(), pod->name, pod->namespace, pod->service_account));
    mesh_unlock();
    /* A host must resolve names while istiod is away, not least istiod's. */
    bool needs_record = !client && !is_host(pod);
    if (fault == ns_r_noerror && needs_record && query->asker.may_wait &&
        worker_now_ms() - query->start_ms < settings.workload_wait_ms) {
        worker_start_timer(timer, RECORD_POLL_MS);
        return;
    }
    query->series = dns_metrics_open(client, question->type, question->over_tcp);
    if (question->is_foreign)
        choose_route(query);
    if (query->route.server.port != 0)
        forward(query);
    else if (fault != ns_r_noerror || question->is_foreign)
        fail(query, fault != ns_r_noerror ? fault : ns_r_notimpl, "malformed or unsupported");
    else if (needs_record)
        fail(query, ns_r_servfail, "the pod's workload is not in the mesh");
    else
        answer_for(query, client);
    workload_unref(client);
}

struct dns_query *dns_query_start(const struct dns_asker *asker, const uint8_t *bytes,
                                  size_t length, dns_query_done *done, void *context)
{
    struct dns_query *query = malloc(sizeof *query + length);
    if (!query)
        return NULL;
    *query = (struct dns_query){
        .asker = *asker,
        .done = done,
        .context = context,
        .question = {.query_length = length, .over_tcp = asker->over_tcp},
        .start_ms = worker_now_ms(),
    };
    pod_ref(asker->pod);
    memcpy(query->bytes, bytes, length);
    ev_init(&query->turn, on_turn);
    /* From the loop, so that `done` never runs inside this call. */
    ev_feed_event(worker_loop(), &query->turn, EV_TIMER);
    return query;
}
