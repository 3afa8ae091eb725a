/* Lends listeners to successors and, when told to stop, sends them the flows. */
#include "base/log.h"
#include "base/settings.h"
#include "control/zds.h"
#include "handover/internal.h"
#include "io/service_manager.h"
#include "pod/pod_store.h"
#include "proxy/parcel.h"
#include "proxy/proxy.h"
#include "telemetry/counters.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_SUCCESSORS = 4,
    /* A move gets this long even if the drain deadline is shorter. */
    MOVE_LEAST_MS = 5000,
    MOVE_PATIENCE_MS = 1000,
    MOVE_POLL_MS = 5,
    ACCEPT_PAUSE_MS = 100,
    PATH_POLL_MS = 1000,
};

struct successor {
    struct courier courier;
    LIST_ENTRY(successor) listed; /* newest first */
    ev_io link;
    pid_t pid;
    struct agreement agreement; /* its format is 0 before the greeting */
    bool greeted;
    bool ready;
    bool released; /* it has been told that we accept no more */
    struct error failure;
};

static ev_io listener;
static ev_timer listener_pause;
static ino_t listener_inode;
static ev_timer path_poll;
static LIST_HEAD(, successor) successors;
static unsigned successor_count;
static unsigned last_courier_number;

static bool stopping; /* for good; otherwise a move that fails is taken back */
static int64_t stop_by_ms;

static struct {
    struct successor *to; /* NULL unless flows are moving */
    ev_timer step;
    int64_t began_ms;
    enum parcel_progress progress;
    bool is_second_round;
    size_t flows;
    size_t tunnels;
} move;

static void begin_move(struct successor *successor);

static ino_t inode_at_path(void)
{
    struct stat status;
    return stat(handover_path, &status) == 0 ? status.st_ino : 0;
}

static bool has_path(void)
{
    return listener_inode != 0 && listener_inode == inode_at_path();
}

/* A successor that cannot follow us takes the path. If it then goes, the next one must find us. */
static void on_path_poll(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    if (stopping || has_path())
        return;
    struct error ignored;
    int fd = link_connect(handover_path, &ignored);
    if (fd < 0 && link_found_nobody()) {
        predecessor_listen();
        zds_redial();
        return;
    }
    if (fd >= 0)
        close(fd);
    worker_start_timer(timer, PATH_POLL_MS);
}

static void drop(struct successor *successor)
{
    ev_io_stop(worker_loop(), &successor->link);
    close(successor->link.fd);
    LIST_REMOVE(successor, listed);
    successor_count--;
    free(successor);
}

static void release(struct successor *successor)
{
    if (!successor->released && successor->agreement.format != 0)
        successor->released =
            link_send(successor->link.fd, &MESSAGE_OF(STOPPING), NULL, &successor->failure);
}

static void drain(void)
{
    handover_drain(MAX(stop_by_ms - worker_now_ms(), 0));
    /* One that is not ready holds our listeners, and is still better than nobody. */
    struct successor *successor = NULL;
    LIST_FOREACH (successor, &successors, listed)
        release(successor);
}

static void move_or_drain(void)
{
    struct successor *successor = LIST_FIRST(&successors);
    while (successor && !successor->ready)
        successor = LIST_NEXT(successor, listed);
    if (successor)
        begin_move(successor);
    else
        drain();
}

/* The successor is the node's daemon from now on, whether or not we were told to stop. */
static void abdicate(const struct successor *successor)
{
    if (stopping)
        return;
    char state[32];
    snprintf(state, sizeof state, "MAINPID=%d", successor->pid);
    service_notify(state);
    service_stop_notifying();
    stopping = true;
    stop_by_ms = worker_now_ms() + settings.drain_deadline_ms;
}

static void lose(struct successor *successor)
{
    bool was_moving = move.to == successor;
    bool followed = successor->agreement.format != 0;
    enum log_level level = successor->greeted ? LOG_WARN : LOG_DEBUG;
    LOG_FIELDS(was_moving ? LOG_ERROR : level, LOG_HANDOVER,
               was_moving ? "hand-over broke off" : "successor gone",
               LOG_NUMBER("flows_moved", was_moving ? move.flows : 0),
               LOG_TEXT("error", successor->failure.text));
    if (was_moving && !has_path())
        abdicate(successor); /* we were frozen for so long that it gave up on us */
    drop(successor);
    if (was_moving) {
        move.to = NULL;
        ev_timer_stop(worker_loop(), &move.step);
    }
    /* If it was only slow, it comes back for the rest. */
    if (was_moving && stopping)
        move_or_drain();
    else if (was_moving)
        proxy_set_accepting(true);
    if (followed && !stopping && !move.to)
        zds_redial(); /* istio-cni sends new pods to its latest connection only */
    ev_set_cb(&path_poll, on_path_poll);
    worker_start_timer(&path_poll, PATH_POLL_MS);
}

/* On a worker, while the control thread waits. */
static enum delivery deliver(const struct courier *courier, const SavedParcel *parcel,
                             const struct descriptors *descriptors)
{
    struct successor *successor = CONTAINER_OF(courier, struct successor, courier);
    int link = successor->link.fd;
    struct arena arena = {0};
    HandoverMessage message = MESSAGE_OF(PARCEL);
    message.format = successor->agreement.format;
    message.parcel = arena_pack(&arena, &parcel->base);
    bool good = link_send(link, &message, descriptors, &successor->failure);
    arena_free(&arena);

    HandoverMessage__Kind answer = HANDOVER_MESSAGE__KIND__UNKNOWN;
    while (good && answer != HANDOVER_MESSAGE__KIND__ACCEPT &&
           answer != HANDOVER_MESSAGE__KIND__REFUSE) {
        struct received received; /* a request that crossed our STOPPING needs no answer */
        good = link_receive(link, &received, &successor->failure);
        answer = good ? received.message->kind : answer;
        if (answer == HANDOVER_MESSAGE__KIND__REFUSE)
            LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "the successor refused some flows, which stay here",
                       LOG_NUMBER("flows", parcel->n_flows),
                       LOG_TEXT("error", received.message->cause));
        link_release(&received);
    }
    if (answer == HANDOVER_MESSAGE__KIND__REFUSE)
        return DELIVERY_REFUSED;
    /* The commit is one packet: if sending fails, the successor never sees it. */
    if (!good || !link_send(link, &MESSAGE_OF(COMMIT), NULL, &successor->failure))
        return DELIVERY_FAILED;
    move.flows += parcel->n_flows;
    move.tunnels += parcel->n_tunnels;
    return DELIVERY_COMMITTED;
}

static void send_one_parcel(UNUSED void *argument)
{
    if (move.progress == PARCELS_FAILED)
        return;
    enum parcel_progress progress = parcel_send_next(&move.to->courier);
    move.progress = MAX(move.progress, progress);
}

static void finish_move(void)
{
    struct successor *successor = move.to;
    if (!link_send(successor->link.fd, &MESSAGE_OF(FINISHED), NULL, &successor->failure)) {
        lose(successor);
        return;
    }
    LOG_FIELDS(LOG_INFO, LOG_HANDOVER, "handed over", LOG_NUMBER("flows", move.flows),
               LOG_NUMBER("tunnels", move.tunnels),
               LOG_NUMBER("took_ms", worker_now_ms() - move.began_ms));
    abdicate(successor);
    move.to = NULL;
    /* It hangs up once it has the path, where any other successor will then find it. */
    struct received received;
    link_receive(successor->link.fd, &received, &successor->failure);
    link_release(&received);
    while (!LIST_EMPTY(&successors))
        drop(LIST_FIRST(&successors));
    drain();
}

/* Each worker sends one parcel, and then serves its other flows for a turn. */
static void on_step(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    int64_t elapsed_ms = worker_now_ms() - move.began_ms;
    move.to->courier.impatient = elapsed_ms >= MOVE_PATIENCE_MS && move.progress == PARCELS_WAITING;
    move.progress = successor_is_receiving() ? PARCELS_WAITING : PARCELS_DONE;
    workers_call(send_one_parcel, NULL);
    /* What stayed behind may only have met a moment without memory, in either process. */
    if (move.progress == PARCELS_DONE && !move.is_second_round) {
        move.is_second_round = true;
        move.to->courier.number = ++last_courier_number;
        move.progress = PARCELS_MOVING;
    }
    bool late = elapsed_ms >= MAX(settings.drain_deadline_ms, MOVE_LEAST_MS);
    if (move.progress == PARCELS_FAILED)
        lose(move.to);
    else if (move.progress == PARCELS_DONE || late)
        finish_move();
    else
        worker_start_timer(timer, move.progress == PARCELS_MOVING ? 0 : MOVE_POLL_MS);
}

static void begin_move(struct successor *successor)
{
    LOG(LOG_INFO, LOG_HANDOVER, "handing over");
    proxy_set_accepting(false);
    release(successor);
    move.to = successor;
    move.began_ms = worker_now_ms();
    move.flows = move.tunnels = 0;
    move.is_second_round = false;
    move.progress = PARCELS_MOVING;
    ev_init(&move.step, on_step);
    worker_start_timer(&move.step, 0);
}

static struct pod *find_pod(const struct successor *successor, struct received *received)
{
    const HandoverPod *wanted = received->message->pod;
    if (!wanted)
        return NULL;
    struct pod_spec spec = {
        .uid = wanted->uid,
        .name = wanted->name,
        .namespace = wanted->namespace_name,
        .service_account = wanted->service_account,
        .certificate_key = wanted->certificate_key[0] ? wanted->certificate_key : NULL,
        .namespace_fd = descriptors_take(&received->descriptors, wanted->namespace_number),
        .is_self = wanted->is_self,
    };
    /* istio-cni tells only the newest daemon of a new pod, and we are still the one that serves.
     * A pod from the successor's config file has no record or certificate here. */
    struct error error;
    if (spec.namespace_fd >= 0 && !spec.certificate_key && !pod_store_enrol(&spec, &error))
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "cannot serve the successor's pod",
                   LOG_TEXT("uid", spec.uid), LOG_TEXT("error", error.text));
    struct pod *pod = pod_store_find(spec.uid);
    bool same = pod && pod_matches(pod, &spec) &&
                (spec.namespace_fd >= 0 || successor->agreement.same_namespace);
    if (spec.namespace_fd >= 0)
        close(spec.namespace_fd);
    return same ? pod : NULL;
}

static bool lend(struct successor *successor, struct received *received)
{
    struct pod *pod = find_pod(successor, received);
    if (pod)
        pod->is_lent = true;
    struct descriptors descriptors = {0};
    uint32_t numbers[LISTENER_COUNT];
    HandoverMessage message = MESSAGE_OF(LEND);
    message.listener_numbers = numbers;
    for (size_t i = 0; pod && i < LISTENER_COUNT; i++)
        numbers[message.n_listener_numbers++] = descriptors_add(&descriptors, pod->listeners[i]);
    bool sent = link_send(successor->link.fd, &message, &descriptors, &successor->failure);
    descriptors_forget(&descriptors);
    return sent;
}

static bool handle(struct successor *successor, struct received *received)
{
    const HandoverMessage *message = received->message;
    if (successor->agreement.format == 0) {
        struct agreement agreement = {0};
        successor->greeted = true;
        if (!link_send_hello(successor->link.fd, &successor->failure) ||
            !link_agree(message, &agreement, &successor->failure))
            return false;
        successor->agreement = agreement;
        successor->courier.own_namespace = agreement.same_namespace;
        LOG_FIELDS(LOG_INFO, LOG_HANDOVER, "successor connected",
                   LOG_TEXT("version", message->hello->version),
                   LOG_NUMBER("format", agreement.format));
        if (stopping && !move.to)
            release(successor);
    } else if (message->kind == HANDOVER_MESSAGE__KIND__BORROW && !successor->released) {
        return lend(successor, received);
    } else if (message->kind == HANDOVER_MESSAGE__KIND__READY) {
        successor->ready = true;
        LOG(LOG_INFO, LOG_HANDOVER, "successor ready");
        if (!move.to && (stopping || message->replace))
            begin_move(successor);
    }
    return true;
}

static void on_message(UNUSED struct ev_loop *loop, ev_io *watcher, int events)
{
    if (worker_rewatch(watcher, events))
        return;
    struct successor *successor = CONTAINER_OF(watcher, struct successor, link);
    if (socket_poll(watcher->fd, POLLIN) == 0)
        return; /* a worker has read it */
    struct received received;
    bool good =
        link_receive(watcher->fd, &received, &successor->failure) && handle(successor, &received);
    link_release(&received);
    if (!good)
        lose(successor);
}

static void on_pause_over(struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    ev_io_start(loop, &listener);
}

static void on_connection(struct ev_loop *loop, ev_io *watcher, int events)
{
    if (worker_rewatch(watcher, events))
        return;
    struct error error = {"too many successors, or no memory"};
    pid_t pid = 0;
    int fd = link_accept(watcher->fd, &pid, &error);
    struct successor *successor =
        fd >= 0 && successor_count < MOST_SUCCESSORS ? calloc(1, sizeof *successor) : NULL;
    if (!successor) {
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "successor refused", LOG_TEXT("error", error.text));
        if (fd >= 0)
            close(fd);
        ev_io_stop(loop, watcher); /* bounds the log, and the work if descriptors are short */
        ev_init(&listener_pause, on_pause_over);
        worker_start_timer(&listener_pause, ACCEPT_PAUSE_MS);
        return;
    }
    successor->courier = (struct courier){.deliver = deliver, .number = ++last_courier_number};
    successor->pid = pid;
    ev_io_init(&successor->link, on_message, fd, EV_READ);
    ev_io_start(loop, &successor->link);
    LIST_INSERT_HEAD(&successors, successor, listed);
    successor_count++;
}

void predecessor_listen(void)
{
    if (has_path())
        return;
    if (listener_inode != 0) {
        ev_timer_stop(worker_loop(), &listener_pause);
        ev_io_stop(worker_loop(), &listener);
        close(listener.fd);
    }
    struct error error;
    int fd = link_listen(handover_path, &error);
    counters[COUNTER_HANDOVER_AVAILABLE] = fd >= 0;
    listener_inode = fd >= 0 ? inode_at_path() : 0;
    if (fd < 0) {
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER,
                   "no hand-over: an upgrade will drain connections instead",
                   LOG_TEXT("error", error.text));
        return;
    }
    ev_io_init(&listener, on_connection, fd, EV_READ);
    ev_io_start(worker_loop(), &listener);
}

void handover_conclude(void)
{
    ev_timer_stop(worker_loop(), &move.step);
    if (move.to)
        finish_move();
}

bool predecessor_is_yielding(void)
{
    return stopping || successor_count > 0;
}

void predecessor_stop(void)
{
    if (stopping)
        return;
    stopping = true;
    stop_by_ms = worker_now_ms() + settings.drain_deadline_ms;
    if (!move.to)
        move_or_drain();
}
