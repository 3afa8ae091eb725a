#include "proxy/listeners.h"

#include "base/log.h"
#include "dns/dns_server.h"
#include "proxy/inbound.h"
#include "proxy/inbound_tunnel.h"
#include "proxy/outbound.h"
#include "proxy/socks5.h"

#include <errno.h>
#include <stdlib.h>

enum {
    ACCEPTS_PER_TURN = 32,
    ACCEPTS_AT_STOP = 8192,
    PAUSE_MS = 100,
    /* A quiet pod stays on one worker, and so on one tunnel for each peer. */
    BUSY_LOAD = 70,
    LOAD_MARGIN = 10,
};

typedef void acceptor(struct site *site, int fd, const struct address *peer);

static acceptor *const acceptors[] = {
    [LISTENER_OUTBOUND] = outbound_accept,
    [LISTENER_PLAINTEXT] = inbound_accept_plaintext,
    [LISTENER_HBONE] = inbound_tunnel_accept,
    [LISTENER_SOCKS5] = socks5_accept,
};

struct listeners {
    struct site *site;
    ev_io watchers[ARRAY_LENGTH(acceptors)];
    ev_timer pause;
    struct dns_server *dns;
};

struct passed {
    struct task task;
    acceptor *accept;
    struct pod *pod;
    int fd;
    struct address peer;
};

static void on_passed(struct task *task)
{
    struct passed *passed = CONTAINER_OF(task, struct passed, task);
    struct site *site = site_get(passed->pod);
    if (site)
        passed->accept(site, passed->fd, &passed->peer);
    else
        share_close(passed->fd);
    pod_unref(passed->pod);
    free(passed);
}

/* Takes turns among the workers, but passes over one that is clearly busier than the next. A load
 * is a moment old, so always taking the lowest would send a whole burst to one worker. */
static struct worker *pick_worker(enum pod_listener kind)
{
    static _Thread_local unsigned turn;
    static _Thread_local bool sharing;
    /* Sharing lowers our load. It goes on while the whole is at least half of what began it. */
    unsigned load = worker_load(worker_self());
    sharing = sharing ? load * workers_count() >= BUSY_LOAD / 2 : load >= BUSY_LOAD;
    if (workers_count() == 1 || (kind != LISTENER_HBONE && !sharing))
        return worker_self();
    struct worker *first = worker_at(++turn % workers_count());
    struct worker *second = worker_at((turn + 1) % workers_count());
    return worker_load(first) > worker_load(second) + LOAD_MARGIN ? second : first;
}

static void dispatch(struct site *site, enum pod_listener kind, int fd, const struct address *peer)
{
    struct worker *worker = pick_worker(kind);
    struct passed *passed = worker == worker_self() ? NULL : malloc(sizeof *passed);
    if (!passed) {
        acceptors[kind](site, fd, peer);
        return;
    }
    *passed = (struct passed){{.run = on_passed}, acceptors[kind], pod_ref(site->pod), fd, *peer};
    worker_post(worker, &passed->task);
}

static void watch_all(struct listeners *listeners, int events)
{
    for (size_t kind = 0; kind < ARRAY_LENGTH(acceptors); kind++)
        if (listeners->watchers[kind].fd >= 0)
            worker_watch(&listeners->watchers[kind], events);
}

static void on_pause_over(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    watch_all(CONTAINER_OF(timer, struct listeners, pause), EV_READ);
}

/* The listener stays readable while descriptors or memory are short, and would spin the loop. */
static void pause_accepting(struct listeners *listeners, int failure)
{
    static _Thread_local struct log_ration ration;
    if (log_ration_allows(&ration, LOG_PROXY, worker_now_ms()))
        LOG_FIELDS(LOG_WARN, LOG_PROXY, "cannot accept connections for now",
                   LOG_TEXT("pod", listeners->site->pod->name),
                   LOG_TEXT("cause", strerror(failure)));
    watch_all(listeners, 0);
    worker_start_timer(&listeners->pause, PAUSE_MS);
}

/* Failing at once tells the application more than a wait in the backlog would. */
static void refuse(struct site *site, int fd)
{
    share_close(fd);
    if (log_ration_allows(&site->refusals, LOG_PROXY, worker_now_ms()))
        LOG_FIELDS(LOG_WARN, LOG_PROXY, "connection refused", LOG_TEXT("pod", site->pod->name),
                   LOG_TEXT("cause", "the pod has used up its share of descriptors"));
}

static void accept_some(struct listeners *listeners, enum pod_listener kind, unsigned most)
{
    for (unsigned i = 0; i < most; i++) {
        struct address peer;
        int fd = socket_accept(listeners->watchers[kind].fd, &peer);
        if (fd >= 0 && !share_take(listeners->site->pod->place.share, fd)) {
            refuse(listeners->site, fd);
        } else if (fd >= 0) {
            dispatch(listeners->site, kind, fd, &peer);
        } else if (errno != ECONNABORTED) {
            if (errno != EAGAIN)
                pause_accepting(listeners, errno);
            return;
        }
    }
}

static void on_acceptable(UNUSED struct ev_loop *loop, ev_io *watcher, int events)
{
    if (worker_rewatch(watcher, events))
        return;
    struct listeners *listeners = watcher->data;
    accept_some(listeners, (enum pod_listener)(watcher - listeners->watchers), ACCEPTS_PER_TURN);
}

static struct listeners *listeners_new(struct site *site)
{
    struct listeners *listeners = calloc(1, sizeof *listeners);
    if (!listeners)
        return NULL;
    listeners->site = site;
    for (size_t kind = 0; kind < ARRAY_LENGTH(acceptors); kind++) {
        ev_io_init(&listeners->watchers[kind], on_acceptable, site->pod->listeners[kind], 0);
        listeners->watchers[kind].data = listeners;
    }
    ev_init(&listeners->pause, on_pause_over);
    watch_all(listeners, EV_READ);
    return listeners;
}

bool listeners_start(struct site *site)
{
    struct pod *pod = site->pod;
    if (!site->listeners && !(site->listeners = listeners_new(site)))
        return false;
    if (pod->listeners[LISTENER_DNS_UDP_V4] < 0 && pod->listeners[LISTENER_DNS_UDP_V6] < 0)
        return true;
    if (!site->listeners->dns)
        site->listeners->dns = dns_server_start(pod);
    return site->listeners->dns != NULL;
}

bool listeners_ignore_new_clients(const struct pod *pod)
{
    if (pod->is_borrowed || pod->is_lent)
        return false;
    bool any = false;
    for (size_t kind = 0; kind < ARRAY_LENGTH(acceptors); kind++)
        any |= pod->listeners[kind] >= 0 && socket_ignore_new_clients(pod->listeners[kind]);
    return any;
}

void listeners_stop(struct site *site, bool take_queued)
{
    struct listeners *listeners = site->listeners;
    if (!listeners)
        return;
    for (size_t kind = 0; take_queued && kind < ARRAY_LENGTH(acceptors); kind++)
        if (listeners->watchers[kind].fd >= 0)
            accept_some(listeners, (enum pod_listener)kind, ACCEPTS_AT_STOP);
    watch_all(listeners, 0);
    ev_timer_stop(worker_loop(), &listeners->pause);
    dns_server_stop(listeners->dns);
    for (size_t kind = 0; kind < LISTENER_COUNT; kind++)
        worker_unregister(site->pod->listeners[kind]);
    free(listeners);
    site->listeners = NULL;
}

void listeners_yield(struct site *site)
{
    if (!site->listeners)
        return;
    dns_server_retire(site->listeners->dns);
    site->listeners->dns = NULL;
    listeners_stop(site, false);
}
