#include "proxy/proxy.h"

#include "base/log.h"
#include "dns/dns_server.h"
#include "pod/pod_store.h"
#include "proxy/inbound.h"
#include "proxy/listeners.h"
#include "proxy/pressure.h"
#include "proxy/trust_review.h"
#include "proxy/waiter.h"

#include <unistd.h>

enum {
    DRAIN_POLL_MS = 20,
    START_RETRY_MS = 100,
    TCP_HANDSHAKE_GRACE_US = 5000,
};

/* One for each worker, so that a burst of changes wakes it once. */
static struct notice {
    struct task task;
    atomic_bool posted;
} notices[WORKERS_MOST];

static struct {
    ev_timer poll;
    int64_t until_ms;
    bool expired;
    bool done;
    void (*on_drained)(void);
} drain;

static bool accepts_borrowed;
static ev_timer start_retry;

static void on_notice(struct task *task)
{
    atomic_store(&CONTAINER_OF(task, struct notice, task)->posted, false);
    trust_review_changes();
    for (struct site *site = NULL; (site = site_next(site));)
        inbound_recheck(site);
    waiters_wake();
}

static void on_change(void)
{
    for (unsigned i = 0; i < workers_count(); i++)
        if (!atomic_exchange(&notices[i].posted, true))
            worker_post(worker_at(i), &notices[i].task);
}

static void start_site(void *argument)
{
    struct pod *pod = argument;
    struct site *site = site_get(pod);
    pod->is_unserved = !site || !listeners_start(site);
}

static void start_pod(struct pod *pod)
{
    bool was_unserved = pod->is_unserved;
    worker_call(pod->home, start_site, pod);
    if (pod->is_unserved && !was_unserved)
        LOG(LOG_ERROR, LOG_PROXY, "out of memory: pod %s is not served yet", pod->name);
    if (pod->is_unserved)
        worker_start_timer(&start_retry, START_RETRY_MS);
}

static void on_start_retry(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    for (struct pod *pod = NULL; !drain.on_drained && (pod = pod_store_next(pod));)
        if (pod->is_unserved)
            start_pod(pod);
}

static void on_pod_added(struct pod *pod)
{
    if (drain.on_drained)
        pod_close_listeners(pod);
    else if (!pod->is_borrowed || accepts_borrowed)
        start_pod(pod);
}

static void pause_listeners(UNUSED void *argument)
{
    for (struct site *site = NULL; (site = site_next(site));)
        listeners_yield(site);
}

void proxy_set_accepting(bool accepting)
{
    accepts_borrowed = accepting;
    if (drain.on_drained)
        return;
    if (!accepting)
        workers_call(pause_listeners, NULL);
    for (struct pod *pod = NULL; (pod = pod_store_next(pod));) {
        pod->is_unserved = false;
        if (accepting)
            start_pod(pod);
    }
}

static void stop_pod(void *argument)
{
    struct pod *pod = argument;
    struct site *site = pod->sites[worker_index(worker_self())];
    if (!site)
        return;
    listeners_stop(site, false);
    site_stop(site);
}

static void on_pod_removed(struct pod *pod)
{
    workers_call(stop_pod, pod);
    pod_close_listeners(pod);
}

void proxy_start(void)
{
    static const struct pod_observer observer = {on_pod_added, on_pod_removed};
    for (unsigned i = 0; i < workers_count(); i++)
        notices[i].task.run = on_notice;
    ev_init(&start_retry, on_start_retry);
    pod_store_observe(&observer);
    tunnels_observe_backlog(pressure_check);
    mesh_observe(on_change);
    cert_store_observe(on_change);
}

static void stop_listening(UNUSED void *argument)
{
    for (struct site *site = NULL; (site = site_next(site));) {
        listeners_stop(site, true);
        if (site->pod->home == worker_self())
            pod_close_listeners(site->pod); /* at once, before more can queue up */
    }
}

static void close_listeners(void)
{
    bool any_ignores = false;
    for (struct pod *pod = NULL; (pod = pod_store_next(pod));)
        any_ignores |= listeners_ignore_new_clients(pod);
    /* Not a timer, which would let a successor borrow such a listener. */
    if (any_ignores)
        usleep(TCP_HANDSHAKE_GRACE_US);
    workers_call(stop_listening, NULL);
    for (struct pod *pod = NULL; (pod = pod_store_next(pod));)
        pod_close_listeners(pod); /* of those that were never served */
}

static void wind_down(UNUSED void *argument)
{
    for (struct site *site = NULL; (site = site_next(site));) {
        if (drain.expired)
            site_cut(site, "the proxy's drain deadline has passed");
        drain.done &= site_wind_down(site);
    }
    drain.done &= drain.expired || !dns_server_any_retiring();
}

static void on_drain_poll(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    drain.expired = worker_now_ms() >= drain.until_ms;
    drain.done = true;
    workers_call(wind_down, NULL);
    if (drain.done)
        drain.on_drained();
    else
        worker_start_timer(timer, DRAIN_POLL_MS);
}

void proxy_drain(int64_t deadline_ms, void (*on_drained)(void))
{
    if (drain.on_drained)
        return;
    drain.on_drained = on_drained;
    drain.until_ms = worker_now_ms() + deadline_ms;
    close_listeners();
    ev_init(&drain.poll, on_drain_poll);
    worker_start_timer(&drain.poll, 0);
}

struct visit {
    proxy_flow_visitor *visit;
    void *context;
};

static void visit_flows(void *argument)
{
    const struct visit *visit = argument;
    for (struct site *site = NULL; (site = site_next(site));) {
        const struct flow *flow = NULL;
        LIST_FOREACH (flow, &site->flows, listed)
            if (flow->is_routed)
                visit->visit(visit->context, site->pod, &flow->facts, &flow->relay.bytes);
    }
}

void proxy_visit_flows(proxy_flow_visitor *visit, void *context)
{
    workers_call(visit_flows, &(struct visit){visit, context});
}
