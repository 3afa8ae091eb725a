#include "proxy/proxy.h"

#include "dns/dns_server.h"
#include "io/request.h"
#include "log/log.h"
#include "pod/pod_store.h"
#include "proxy/listeners.h"
#include "proxy/recheck.h"
#include "proxy/trust_review.h"
#include "proxy/waiter.h"

#include <unistd.h>

enum {
    DRAIN_POLL_MS = 20,
    START_RETRY_MS = 100,
};

/* One for each worker, so that a burst of changes wakes it once. */
static struct notice {
    struct task task;
    atomic_bool posted;
} notices[WORKERS_MOST];

static bool accepts_shared; /* on listeners that another daemon has too */
static ev_timer start_retry;
static bool is_draining;
static int64_t drain_deadline_ms;
static ev_timer drain_poll;

/* The flag is cleared first, so that a change made meanwhile posts again. */
static void on_notice(struct task *task)
{
    atomic_store(&CONTAINER_OF(task, struct notice, task)->posted, false);
    trust_review_changes();
    for (struct site *site = NULL; (site = site_next(site));)
        recheck_if_changed(site);
    waiters_wake();
}

static void on_change(void)
{
    for (unsigned i = 0; i < workers_count(); i++)
        if (!atomic_exchange(&notices[i].posted, true))
            worker_post(worker_at(i), &notices[i].task);
}

struct start {
    struct pod *pod;
    bool is_served;
};

static void start_site(void *argument)
{
    struct start *start = argument;
    struct site *site = site_get(start->pod);
    start->is_served = site && listeners_start(site);
}

/* Harmless for one that has been started. */
static void start_pod(struct pod *pod, bool is_retry)
{
    if (is_draining || (pod->shares_listeners && !accepts_shared))
        return;
    struct start start = {pod, false};
    worker_call(pod->home, start_site, &start);
    if (!start.is_served && !is_retry)
        LOG(LOG_ERROR, LOG_PROXY, "out of memory: pod %s is not served yet", pod->name);
    if (!start.is_served)
        worker_start_timer(&start_retry, START_RETRY_MS);
}

static void on_start_retry(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    for (struct pod *pod = NULL; (pod = pod_store_next(pod));)
        start_pod(pod, true);
}

static void on_pod_added(struct pod *pod)
{
    if (is_draining)
        pod_close_listeners(pod);
    start_pod(pod, false);
}

static void pause_listeners(UNUSED void *argument)
{
    for (struct site *site = NULL; (site = site_next(site));)
        listeners_yield(site);
}

void proxy_set_accepting(bool accepting)
{
    accepts_shared = accepting;
    if (!accepting) {
        ev_timer_stop(worker_loop(), &start_retry);
        workers_call(pause_listeners, NULL);
    }
    for (struct pod *pod = NULL; accepting && (pod = pod_store_next(pod));)
        start_pod(pod, false);
}

struct replacement {
    struct pod *pod;
    enum pod_listener kind;
    int fd;
    bool is_done;
};

static void replace_listener(void *argument)
{
    struct replacement *replacement = argument;
    struct site *site = site_get(replacement->pod);
    if (site)
        listeners_replace(site, replacement->kind, replacement->fd);
    replacement->is_done = site != NULL;
}

bool proxy_replace_listener(struct pod *pod, enum pod_listener kind, int fd)
{
    struct replacement replacement = {pod, kind, fd, false};
    worker_call(pod->home, replace_listener, &replacement);
    return replacement.is_done;
}

static void stop_site(void *pod)
{
    struct site *site = site_find(pod);
    if (!site)
        return;
    listeners_stop(site, false);
    site_stop(site);
}

static void on_pod_removed(struct pod *pod)
{
    workers_call(stop_site, pod);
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
    workers_call(stop_listening, NULL);
    for (struct pod *pod = NULL; (pod = pod_store_next(pod));)
        pod_close_listeners(pod); /* of those that were never served */
}

static void wind_down(void *argument)
{
    bool *is_done = argument;
    bool is_late = worker_now_ms() >= drain_deadline_ms;
    for (struct site *site = NULL; (site = site_next(site));) {
        if (is_late)
            site_cut(site, "the proxy's drain deadline has passed");
        *is_done &= site_wind_down(site) && (is_late || site->parcels == 0);
    }
    *is_done &= is_late || !dns_server_any_retiring();
}

static void on_drain_poll(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    bool is_done = true;
    workers_call(wind_down, &is_done);
    if (!is_done || !request_tell(REQUEST_DRAINED))
        worker_start_timer(timer, DRAIN_POLL_MS);
}

void proxy_drain(int64_t deadline_ms)
{
    drain_deadline_ms = deadline_ms;
    if (is_draining)
        return;
    is_draining = true;
    close_listeners();
    worker_start_timer(&drain_poll, 0);
}

void proxy_start(void)
{
    static struct pod_observer pods = {.on_added = on_pod_added, .on_removed = on_pod_removed};
    static struct mesh_observer mesh = {.on_change = on_change};
    static struct cert_observer certificates = {.on_change = on_change};
    for (unsigned i = 0; i < workers_count(); i++)
        notices[i].task.run = on_notice;
    ev_init(&start_retry, on_start_retry);
    ev_init(&drain_poll, on_drain_poll);
    pod_store_observe(&pods);
    mesh_observe(&mesh);
    cert_store_observe(&certificates);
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
        LIST_FOREACH (flow, &site->flows.members, listed)
            if (flow->state != FLOW_ARRIVED)
                visit->visit(visit->context, site->pod, &flow->facts, &flow->relay.bytes);
    }
}

void proxy_visit_flows(proxy_flow_visitor *visit, void *context)
{
    workers_call(visit_flows, &(struct visit){visit, context});
}
