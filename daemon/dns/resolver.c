#include "dns/resolver.h"

#include "dns/dns_message.h"
#include "dns/dns_query.h"
#include "dns/host_cache.h"

struct resolver_lookup {
    resolver_done *done;
    void *context;
    ev_timer delivery; /* makes the call from the loop, with nothing else on the stack */
    struct host_answer answer;

    struct host_waiter waiter; /* for resolver_lookup */

    struct pod *pod; /* the rest is for resolver_lookup_for_pod */
    struct dns_query *query;
    struct buffer question;
    bool v4;
    bool over_tcp;
};

void resolver_cancel(struct resolver_lookup *lookup)
{
    if (!lookup)
        return;
    ev_timer_stop(worker_loop(), &lookup->delivery);
    host_cache_cancel(&lookup->waiter);
    dns_query_cancel(lookup->query);
    buffer_free(&lookup->question);
    pod_unref(lookup->pod);
    free(lookup);
}

static void on_delivery(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct resolver_lookup *lookup = CONTAINER_OF(timer, struct resolver_lookup, delivery);
    struct host_answer answer = lookup->answer;
    resolver_done *done = lookup->done;
    void *context = lookup->context;
    resolver_cancel(lookup);
    done(context, answer.ips, answer.count, answer.count > 0 ? NULL : answer.failure);
}

static struct resolver_lookup *lookup_new(resolver_done *done, void *context)
{
    struct resolver_lookup *lookup = calloc(1, sizeof *lookup);
    if (!lookup)
        return NULL;
    lookup->done = done;
    lookup->context = context;
    ev_init(&lookup->delivery, on_delivery);
    return lookup;
}

/* `failure` counts only if there is no address. */
static void deliver(struct resolver_lookup *lookup, const char *failure)
{
    lookup->answer.failure = failure;
    ev_feed_event(worker_loop(), &lookup->delivery, EV_TIMER);
}

static void on_host_answer(struct host_waiter *waiter, const struct host_answer *answer)
{
    struct resolver_lookup *lookup = CONTAINER_OF(waiter, struct resolver_lookup, waiter);
    lookup->answer = *answer;
    deliver(lookup, answer->failure);
}

struct resolver_lookup *resolver_lookup(const char *hostname, resolver_done *done, void *context)
{
    struct resolver_lookup *lookup = lookup_new(done, context);
    if (!lookup)
        return NULL;
    if (ip_parse(hostname, &lookup->answer.ips[0])) {
        lookup->answer.count = 1;
        deliver(lookup, NULL);
    } else {
        lookup->waiter.on_answer = on_host_answer;
        host_cache_find(hostname, &lookup->waiter);
    }
    return lookup;
}

static void ask_as_pod(struct resolver_lookup *lookup);

static void on_reply(void *context, const uint8_t *reply, size_t length)
{
    struct resolver_lookup *lookup = context;
    lookup->query = NULL;
    if (!reply) {
        deliver(lookup, "out of memory");
        return;
    }
    lookup->answer.count =
        dns_reply_addresses(reply, length, lookup->v4, lookup->answer.ips, RESOLVER_MOST_ADDRESSES);
    if (lookup->answer.count == 0 && dns_reply_is_cut(reply) && !lookup->over_tcp) {
        lookup->over_tcp = true;
        ask_as_pod(lookup);
        return;
    }
    ns_rcode code = dns_reply_code(reply);
    deliver(lookup, code == ns_r_noerror    ? "the name has no address of this family"
                    : code == ns_r_nxdomain ? "no such name"
                                            : "the name servers failed");
}

static void ask_as_pod(struct resolver_lookup *lookup)
{
    struct dns_asker asker = {lookup->pod, .over_tcp = lookup->over_tcp, .may_wait = true};
    if (!lookup->question.failed)
        lookup->query = dns_query_start(&asker, lookup->question.data, lookup->question.length,
                                        on_reply, lookup);
    if (!lookup->query)
        deliver(lookup, "out of memory");
}

struct resolver_lookup *resolver_lookup_for_pod(struct pod *pod, const char *hostname, bool v4,
                                                resolver_done *done, void *context)
{
    struct resolver_lookup *lookup = lookup_new(done, context);
    if (!lookup)
        return NULL;
    lookup->pod = pod_ref(pod);
    lookup->v4 = v4;
    if (dns_write_query(hostname, v4 ? ns_t_a : ns_t_aaaa, &lookup->question))
        ask_as_pod(lookup);
    else
        deliver(lookup, "not a valid hostname");
    return lookup;
}
