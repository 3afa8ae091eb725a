#include "proxy/listeners.h"

#include "dns/dns_server.h"
#include "io/acceptor.h"
#include "proxy/inbound/inbound.h"
#include "proxy/inbound/inbound_tunnel.h"
#include "proxy/outbound/outbound.h"
#include "proxy/outbound/socks5.h"

enum {
    ACCEPTS_PER_TURN = 32,
    ACCEPTS_AT_STOP = 8192,
    /* A quiet pod stays on one worker, and so on one tunnel for each peer. */
    BUSY_LOAD = 70,
    LOAD_MARGIN = 10,
    FORMER_GRACE_MS = 250, /* for TCP handshakes under way at a listener that is replaced */
};

typedef void receiver(struct site *site, int fd, const struct address *peer);

static receiver *const receivers[] = {
    [LISTENER_OUTBOUND] = outbound_accept,
    [LISTENER_PLAINTEXT] = inbound_accept_plaintext,
    [LISTENER_HBONE] = inbound_tunnel_accept,
    [LISTENER_SOCKS5] = socks5_accept,
};

enum {
    KINDS = ARRAY_LENGTH(receivers)
};

struct listeners {
    struct acceptor acceptors[2 * KINDS]; /* by kind; then likewise those that are being replaced */
    ev_timer former_grace;
    struct dns_server *dns;
};

struct passed {
    struct task task;
    receiver *receive;
    struct pod *pod;
    int fd;
    struct address peer;
};

static void on_passed(struct task *task)
{
    struct passed *passed = CONTAINER_OF(task, struct passed, task);
    struct site *site = site_get(passed->pod);
    if (site)
        passed->receive(site, passed->fd, &passed->peer);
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
    /* Without memory to pass it on, this worker serves it. */
    struct passed *passed = worker == worker_self() ? NULL : malloc(sizeof *passed);
    if (!passed) {
        receivers[kind](site, fd, peer);
        return;
    }
    *passed = (struct passed){{.run = on_passed}, receivers[kind], pod_ref(site->pod), fd, *peer};
    worker_post(worker, &passed->task);
}

static void on_paused(struct acceptor *acceptor, int failure)
{
    const struct site *site = acceptor->context;
    LOG_RATIONED(LOG_WARN, LOG_PROXY, "cannot accept connections for now",
                 LOG_TEXT("pod", site->pod->name), LOG_TEXT("cause", strerror(failure)));
}

static void on_accepted(struct acceptor *acceptor, int fd, const struct address *peer)
{
    struct site *site = acceptor->context;
    if (share_take(site->pod->place.share, fd)) {
        dispatch(site, (enum pod_listener)((acceptor - site->listeners->acceptors) % KINDS), fd,
                 peer);
        return;
    }
    /* Failing at once tells the application more than a wait in the backlog would. */
    share_close(fd);
    if (log_ration_allows(&site->flows.refusals, LOG_PROXY, worker_now_ms()))
        LOG_FIELDS(LOG_WARN, LOG_PROXY, "connection refused", LOG_TEXT("pod", site->pod->name),
                   LOG_TEXT("cause", "the pod has used up its share of descriptors"));
}

static void pass_on_from_dns(struct pod *pod, int fd, const struct address *client)
{
    struct site *site = site_get(pod);
    if (site && socket_set_stream_options(fd, SOCKET_APPLICATION | SOCKET_INSIDE_POD))
        outbound_accept(site, fd, client);
    else
        share_close(fd);
}

static void start_acceptor(struct site *site, struct acceptor *acceptor, int fd)
{
    *acceptor = (struct acceptor){on_accepted, on_paused, site, .burst = ACCEPTS_PER_TURN - 1};
    acceptor_start(acceptor, fd);
}

static void on_former_grace(struct ev_loop *loop, ev_timer *timer, int events);

static struct listeners *listeners_new(struct site *site)
{
    struct listeners *listeners = calloc(1, sizeof *listeners);
    if (!listeners)
        return NULL;
    for (size_t kind = 0; kind < KINDS; kind++)
        start_acceptor(site, &listeners->acceptors[kind], site->pod->listeners[kind]);
    ev_init(&listeners->former_grace, on_former_grace);
    return listeners;
}

bool listeners_start(struct site *site)
{
    struct pod *pod = site->pod;
    assert(pod->home == worker_self());
    if (!site->listeners && !(site->listeners = listeners_new(site)))
        return false;
    if (pod->listeners[LISTENER_DNS_UDP_V4] < 0 && pod->listeners[LISTENER_DNS_UDP_V6] < 0)
        return true;
    if (!site->listeners->dns)
        site->listeners->dns = dns_server_start(pod, pass_on_from_dns);
    return site->listeners->dns != NULL;
}

/* The lender may still have the socket, so closing it would not end it. */
static void end_former(struct listeners *listeners)
{
    ev_timer_stop(worker_loop(), &listeners->former_grace);
    for (size_t kind = 0; kind < KINDS; kind++) {
        struct acceptor *former = &listeners->acceptors[KINDS + kind];
        if (!former->on_accepted)
            continue;
        acceptor_take(former, ACCEPTS_AT_STOP);
        acceptor_stop(former);
        worker_unregister(former->listener.fd);
        shutdown(former->listener.fd, SHUT_RD);
        share_close(former->listener.fd);
        *former = (struct acceptor){0};
    }
}

static void on_former_grace(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    end_former(CONTAINER_OF(timer, struct listeners, former_grace));
}

void listeners_replace(struct site *site, enum pod_listener kind, int fd)
{
    struct pod *pod = site->pod;
    struct listeners *listeners = site->listeners;
    assert((size_t)kind < KINDS);
    if (listeners && listeners->acceptors[KINDS + kind].on_accepted)
        end_former(listeners);
    int former_fd = pod->listeners[kind];
    share_adopt(pod->place.share, fd);
    pod->listeners[kind] = fd;
    if (!listeners) {
        share_close(former_fd);
        return;
    }
    acceptor_stop(&listeners->acceptors[kind]);
    start_acceptor(site, &listeners->acceptors[KINDS + kind], former_fd);
    start_acceptor(site, &listeners->acceptors[kind], fd);
    worker_start_timer(&listeners->former_grace, FORMER_GRACE_MS);
}

void listeners_stop(struct site *site, bool take_queued)
{
    struct listeners *listeners = site->listeners;
    if (!listeners)
        return;
    end_former(listeners);
    for (size_t kind = 0; kind < KINDS; kind++) {
        acceptor_take(&listeners->acceptors[kind], take_queued ? ACCEPTS_AT_STOP : 0);
        acceptor_stop(&listeners->acceptors[kind]);
    }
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
