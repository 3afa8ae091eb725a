#include "base/margin.h"
#include "flow/relay_internal.h"
#include "settings/settings.h"

enum {
    COPY_BYTES = 125 * 1024, /* two of the kernel's largest packets, and no sliver of a third */
    /* A plain sender on another machine may vanish with what we have not taken. This is the most
     * that the kernel's send buffer holds for a proxy that does not keep it short. */
    READ_AHEAD_MOST_BYTES = 4 * MIB,
    BARE_MOST_BYTES = 16 * 1024,
    WORK_OF_A_CALL = 12, /* a read or a write, with what it wakes, costs as much as this many KiB */
};

struct remote_leg {
    struct margin before;
    struct leg leg;
    struct relay *relay;
    struct margin after;
};

struct copy_area {
    struct margin before;
    uint8_t bytes[COPY_BYTES];
    struct margin after;
};

struct leg *relay_other_leg(struct relay *relay, const struct leg *leg)
{
    return leg->is_remote ? &relay->local : relay->remote;
}

static void count(struct relay *relay, bool from_pod, size_t length)
{
    *(from_pod ? &relay->bytes.sent : &relay->bytes.received) += length;
    *(from_pod ? &relay->series_bytes->sent : &relay->series_bytes->received) += length;
    relay->work += WORK_OF_A_CALL + (uint32_t)(length / KIB);
}

bool relay_is_narrow(const struct relay *relay)
{
    return budget_level(relay->stall.stalls->account) >= BUDGET_TIGHT;
}

static void set_charge(struct relay *relay, size_t bytes)
{
    if (bytes != relay->charged)
        budget_charge(relay->stall.stalls->account, &relay->charged, bytes);
}

static void charge(struct relay *relay)
{
    size_t bytes = 0;
    RELAY_FOREACH_LEG (leg, relay)
        bytes += queue_footprint(&leg->pending);
    set_charge(relay, bytes);
}

bool leg_is_half_closed(const struct leg *leg)
{
    return leg->reading == READ_DONE || leg->writing != WRITE_OPEN;
}

static void watch(struct relay *relay, struct leg *leg)
{
    if (leg->watcher.fd < 0 || relay->state == RELAY_WAITING || relay->state == RELAY_DONE)
        return;
    int events = (leg->reading == READ_OPEN ? EV_READ : 0) |
                 (leg->pending.length || leg->awaits_room ? EV_WRITE : 0);
    worker_watch(&leg->watcher, events);
    RELAY_FOREACH_LEG (either, relay)
        if (either->reading == READ_PAUSED)
            stall_add(&relay->stall);
    /* Anything else may fail, or finish, without an event. */
    bool calm =
        events != 0 && !leg_is_half_closed(leg) && !leg->failure && relay->state == RELAY_RUNNING;
    if (!calm || relay->is_bare)
        patrol_join(relay);
}

void relay_set_reading(struct relay *relay, struct leg *leg, enum read_state state)
{
    leg->reading = state;
    watch(relay, leg);
}

static void close_leg(struct leg *leg, bool cleanly)
{
    ev_io_stop(worker_loop(), &leg->watcher);
    if (leg->watcher.fd >= 0 && cleanly)
        socket_close_cleanly(leg->watcher.fd);
    else
        share_close(leg->watcher.fd);
    leg->watcher.fd = -1;
    queue_clear(&leg->pending);
}

/* While flushing, the failure that began it is the one to report. */
void relay_end(struct relay *relay, enum reason reason, const char *cause)
{
    if (relay->state == RELAY_FLUSHING && relay->reason != REASON_NONE) {
        reason = relay->reason;
        cause = relay->cause ? relay->cause : cause;
    }
    if (relay->state != RELAY_DONE)
        relay->on_done(relay, reason, reason == REASON_NONE ? NULL : cause);
}

static bool is_delivered(const struct leg *leg)
{
    return leg->writing == WRITE_DONE && socket_unacknowledged(leg->watcher.fd) == 0;
}

bool relay_owes(const struct relay *relay, const struct leg *leg)
{
    if (leg->writing != WRITE_OPEN)
        return !is_delivered(leg);
    /* Inside a pod a byte that has left has arrived, and its acknowledgement may be delayed. */
    int fd = leg->watcher.fd;
    return leg->pending.length > 0 ||
           (leg == &relay->local ? socket_unsent(fd) : socket_unacknowledged(fd)) > 0;
}

/* The side opposite `survivor` has failed. */
static void lose_side(struct relay *relay, struct leg *survivor, enum reason reason,
                      const char *cause)
{
    if (relay->state != RELAY_RUNNING || !survivor || survivor->failure ||
        !relay_owes(relay, survivor)) {
        relay_end(relay, reason, cause);
        return;
    }
    relay->state = RELAY_FLUSHING;
    relay->reason = reason;
    relay->cause = strdup(cause);
    relay->patrols = relay->patrols_stuck = 0;
    if (!relay->stream)
        close_leg(relay_other_leg(relay, survivor), false);
    charge(relay);
    relay_set_reading(relay, survivor, survivor->reading == READ_DONE ? READ_DONE : READ_OPEN);
}

void relay_lose_leg(struct relay *relay, struct leg *leg, int failure)
{
    struct error cause;
    error_set(&cause, "%s: %s", leg == &relay->local ? "the application" : "the remote end",
              strerror(failure));
    lose_side(relay, relay_other_leg(relay, leg), REASON_RESET, cause.text);
}

/* A server may answer and then abort, so what the socket has received is passed on first. */
void relay_on_write_failed(struct relay *relay, struct leg *leg, int failure)
{
    leg->failure = failure;
    leg->awaits_room = false;
    queue_clear(&leg->pending);
    charge(relay);
    if (leg->reading == READ_DONE || relay->state == RELAY_FLUSHING) {
        relay_lose_leg(relay, leg, failure);
        return;
    }
    struct leg *source = relay_other_leg(relay, leg);
    if (source && source->reading == READ_OPEN)
        relay_set_reading(relay, source, READ_PAUSED);
    watch(relay, leg);
}

static void on_send_failed(struct relay *relay, struct leg *leg, int failure)
{
    socket_end_input(leg->watcher.fd);
    relay_on_write_failed(relay, leg, failure);
}

static bool is_complete(struct relay *relay)
{
    const struct leg *local = &relay->local;
    return local->reading == READ_DONE && local->writing == WRITE_DONE && !local->failure &&
           (!relay->remote || (relay->remote->writing == WRITE_DONE && !relay->remote->failure));
}

/* Sends the FIN once everything before it has gone. */
static void finish_writing(struct relay *relay, struct leg *leg)
{
    if (leg->writing == WRITE_DRAINING)
        watch(relay, leg); /* it is half-closed, and so patrolled */
    if (leg->writing != WRITE_DRAINING || leg->pending.length > 0 || leg->failure ||
        relay->state == RELAY_WAITING)
        return;
    leg->writing = WRITE_DONE;
    if (relay->state == RELAY_RUNNING && is_complete(relay))
        relay_end(relay, REASON_NONE, NULL); /* the close sends the FIN */
    else if (shutdown(leg->watcher.fd, SHUT_WR) != 0 &&
             errno != ENOTCONN) /* reading finds a reset */
        relay_end(relay, REASON_OVERLOADED, "the kernel would not send a FIN");
}

void relay_equip(struct relay *relay)
{
    int fd = relay->local.watcher.fd;
    relay->is_bare = relay->is_bare && fd >= 0 && !socket_equip(fd, SOCKET_INSIDE_POD);
}

static void on_sent(struct relay *relay, struct leg *leg, size_t length)
{
    count(relay, leg != &relay->local, length);
    if (relay->is_bare && relay->bytes.received > BARE_MOST_BYTES)
        relay_equip(relay);
    if (relay->stream)
        stream_consume(relay->stream, length);
}

static void note_progress(struct leg *leg)
{
    leg->waiting_since_ms = worker_now_ms();
    leg->unread = 0;
}

/* Writes at once if it can. Only what the socket refuses is copied. */
static void deliver(struct relay *relay, struct leg *leg, const uint8_t *bytes, size_t length)
{
    if (leg->failure)
        return;
    bool direct = leg->pending.length == 0 && relay->state != RELAY_WAITING;
    ssize_t sent = direct ? socket_send(leg->watcher.fd, bytes, length) : 0;
    if (sent < 0) {
        on_send_failed(relay, leg, errno);
        return;
    }
    if (sent > 0)
        on_sent(relay, leg, (size_t)sent);
    if ((size_t)sent == length)
        return;
    if (leg->pending.length == 0)
        note_progress(leg);
    if (!queue_append(&leg->pending, bytes + sent, length - (size_t)sent)) {
        relay_end(relay, REASON_OVERLOADED, "out of memory");
        return;
    }
    watch(relay, leg);
    charge(relay);
}

static void on_writable(struct relay *relay, struct leg *leg)
{
    ssize_t sent = socket_send_queue(leg->watcher.fd, &leg->pending);
    if (sent < 0) {
        on_send_failed(relay, leg, errno);
        return;
    }
    note_progress(leg);
    leg->awaits_room = false;
    charge(relay);
    on_sent(relay, leg, (size_t)sent);
    struct leg *source = relay_other_leg(relay, leg);
    if (source)
        source->runs_ahead = false;
    if (leg->pending.length == 0 && source && source->reading == READ_PAUSED)
        relay_set_reading(relay, source, READ_OPEN);
    watch(relay, leg);
    if (relay_is_aborting(relay) && !relay_owes(relay, leg))
        relay_end(relay, REASON_RESET, NULL);
    else
        finish_writing(relay, leg);
}

static void on_eof(struct relay *relay, struct leg *leg)
{
    /* After a reset whose error a write has taken, reading gives EOF too. If a FIN came before the
     * reset, that error is EPIPE. */
    if (leg->failure && leg->failure != EPIPE) {
        relay_lose_leg(relay, leg, leg->failure);
        return;
    }
    struct leg *sink = relay_other_leg(relay, leg);
    leg->reading = READ_DONE;
    if (sink) {
        sink->writing = WRITE_DRAINING;
        finish_writing(relay, sink);
    } else {
        stream_finish(relay->stream);
    }
    if (relay->state == RELAY_DONE)
        return;
    if (leg->failure)
        relay_lose_leg(relay, leg, leg->failure);
    else if (is_complete(relay))
        relay_end(relay, REASON_NONE, NULL);
    else
        watch(relay, leg);
    /* An EOF stays readable, and libev would let it wake the loop once more before it did this. */
    if (!worker_watched(&leg->watcher))
        worker_unregister(leg->watcher.fd);
}

/* Handles the result of a read that gave no bytes. */
static void on_nothing_read(struct relay *relay, struct leg *leg, ssize_t result)
{
    if (result == 0)
        on_eof(relay, leg);
    else if (errno != EAGAIN || leg->failure)
        relay_lose_leg(relay, leg, errno != EAGAIN ? errno : leg->failure);
    else
        relay_set_reading(relay, leg, READ_OPEN);
}

bool leg_has_room_ahead(const struct leg *sink)
{
    return sink->pending.length + COPY_BYTES <=
           MIN(settings.stream_window_bytes, (size_t)READ_AHEAD_MOST_BYTES);
}

/* For bytes that were only peeked at: takes no more of them than the sink does, and so holds none.
 */
static void pass_what_fits(struct relay *relay, struct leg *leg, struct leg *sink,
                           const uint8_t *bytes, size_t length)
{
    ssize_t sent = socket_send(sink->watcher.fd, bytes, length);
    if (sent < 0) {
        on_send_failed(relay, sink, errno);
        return;
    }
    on_sent(relay, sink, (size_t)sent);
    if (sent > 0 && socket_discard(leg->watcher.fd, (size_t)sent) != sent) {
        relay_end(relay, REASON_OVERLOADED, "the kernel would not drop bytes that were passed on");
    } else if ((size_t)sent < length) {
        note_progress(sink);
        sink->awaits_room = true;
        relay_set_reading(relay, leg, READ_PAUSED);
        watch(relay, sink);
    }
}

static void copy_to_socket(struct relay *relay, struct leg *leg, struct leg *sink)
{
    static _Thread_local struct copy_area *area;
    if (!area && !(area = malloc(sizeof *area))) {
        relay_end(relay, REASON_OVERLOADED, "out of memory");
        return;
    }
    bool peeks = relay_is_narrow(relay) && sink->pending.length == 0 && !sink->failure;
    ssize_t length = recv(leg->watcher.fd, area->bytes, COPY_BYTES, peeks ? MSG_PEEK : 0);
    if (length <= 0) {
        on_nothing_read(relay, leg, length);
        return;
    }
    if (peeks) {
        pass_what_fits(relay, leg, sink, area->bytes, (size_t)length);
        return;
    }
    deliver(relay, sink, area->bytes, (size_t)length);
    bool goes_on = leg->runs_ahead && !relay_is_narrow(relay) && leg_has_room_ahead(sink);
    if (relay->state == RELAY_RUNNING && sink->pending.length > 0 && !goes_on)
        relay_set_reading(relay, leg, READ_PAUSED);
}

/* The bytes stay in the socket until the tunnel pulls them, so a flow that waits holds no buffer.
 */
static void offer_to_stream(struct relay *relay, struct leg *leg)
{
    if (stream_wake(relay->stream))
        return;
    uint8_t byte = 0; /* a FIN or a reset needs no window */
    ssize_t length = recv(leg->watcher.fd, &byte, 1, MSG_PEEK);
    if (length > 0)
        relay_set_reading(relay, leg, READ_PAUSED);
    else
        on_nothing_read(relay, leg, length);
}

/* An application that is blocked in a write would never read the rest of its bytes. */
static void discard_input(struct relay *relay, struct leg *leg)
{
    ssize_t length = socket_discard(leg->watcher.fd, COPY_BYTES);
    if (length > 0)
        relay->discarded = true;
    else if (length == 0)
        relay_set_reading(relay, leg, READ_DONE);
    else if (errno != EAGAIN)
        relay_lose_leg(relay, leg, errno);
}

static void on_socket(ev_io *watcher, int events)
{
    struct leg *leg = CONTAINER_OF(watcher, struct leg, watcher);
    struct relay *relay = leg->is_remote ? CONTAINER_OF(leg, struct remote_leg, leg)->relay
                                         : CONTAINER_OF(leg, struct relay, local);
    if (events & EV_WRITE)
        on_writable(relay, leg);
    if (!(events & EV_READ) || leg->watcher.fd < 0 || leg->reading != READ_OPEN)
        return;
    if (relay->state == RELAY_FLUSHING)
        discard_input(relay, leg);
    else if (relay->stream)
        offer_to_stream(relay, leg);
    else
        copy_to_socket(relay, leg, relay_other_leg(relay, leg));
}

static size_t pull(void *owner, const struct iovec *vectors, int vector_count, size_t room)
{
    struct relay *relay = owner;
    struct leg *leg = &relay->local;
    ssize_t length = vector_count == 1 ? recv(leg->watcher.fd, vectors->iov_base, room, 0)
                                       : readv(leg->watcher.fd, vectors, vector_count);
    if (length <= 0) {
        on_nothing_read(relay, leg, length);
        return 0;
    }
    count(relay, true, (size_t)length);
    if ((size_t)length < room && leg->reading == READ_PAUSED)
        relay_set_reading(relay, leg, READ_OPEN);
    return (size_t)length;
}

static size_t sure_room(void *owner)
{
    return socket_promised_room(((struct relay *)owner)->local.watcher.fd);
}

static void on_stream_data(void *owner, const uint8_t *bytes, size_t length)
{
    struct relay *relay = owner;
    deliver(relay, &relay->local, bytes, length);
}

static void on_stream_end(void *owner)
{
    struct relay *relay = owner;
    relay->local.writing = WRITE_DRAINING;
    finish_writing(relay, &relay->local);
}

static void on_stream_reset(void *owner, enum reason reason, const char *cause)
{
    struct relay *relay = owner;
    if (relay->state == RELAY_WAITING && reason == REASON_NONE)
        reason = REASON_RESET;
    /* A peer that we cut off, or have no memory for, gets no unfinished transfer through. */
    bool is_accident = reason == REASON_RESET || reason == REASON_TUNNEL_LOST ||
                       reason == REASON_TIMEOUT || relay->local.writing != WRITE_OPEN;
    lose_side(relay, is_accident ? &relay->local : NULL, reason, cause);
}

const struct leg *relay_survivor(const struct relay *relay)
{
    return relay->local.watcher.fd >= 0 ? &relay->local : relay->remote;
}

bool relay_is_aborting(const struct relay *relay)
{
    return relay->state == RELAY_FLUSHING && relay_survivor(relay)->writing == WRITE_OPEN;
}

void relay_init(struct relay *relay,
                void (*on_done)(struct relay *relay, enum reason reason, const char *cause))
{
    *relay = (struct relay){.on_done = on_done};
    relay_set_socket(&relay->local, -1);
}

void relay_set_socket(struct leg *leg, int fd)
{
    worker_start_io(&leg->watcher, on_socket, fd, 0);
}

bool relay_set_remote(struct relay *relay, int fd)
{
    assert(!relay->remote && !relay->stream);
    struct remote_leg *remote = malloc(sizeof *remote);
    if (!remote) {
        share_close(fd);
        return false;
    }
    *remote = (struct remote_leg){.leg.is_remote = true, .relay = relay};
    relay->remote = &remote->leg;
    relay_set_socket(relay->remote, fd);
    return true;
}

void relay_set_stream(struct relay *relay, struct stream *stream)
{
    static const struct stream_handler handler = {
        .on_data = on_stream_data,
        .on_end = on_stream_end,
        .on_reset = on_stream_reset,
        .pull = pull,
        .sure_room = sure_room,
    };
    relay->stream = stream;
    stream_set_owner(stream, &handler, relay);
}

void relay_resume(struct relay *relay)
{
    charge(relay);
    RELAY_FOREACH_LEG (leg, relay)
        watch(relay, leg);
}

void relay_start(struct relay *relay)
{
    assert(relay->state == RELAY_WAITING && relay->series_bytes);
    relay->state = RELAY_RUNNING;
    relay_resume(relay);
    finish_writing(relay, &relay->local);
}

void relay_read_unasked(struct relay *relay)
{
    if (relay->state == RELAY_RUNNING && relay->stream && relay->local.reading == READ_OPEN)
        stream_wake(relay->stream);
}

void relay_pause(struct relay *relay)
{
    if (relay->state != RELAY_DONE)
        relay_equip(relay); /* a successor would not know */
    RELAY_FOREACH_LEG (leg, relay)
        ev_io_stop(worker_loop(), &leg->watcher);
    set_charge(relay, 0);
    stall_remove(&relay->stall);
    patrol_leave(relay);
}

bool relay_has_output(const struct relay *relay)
{
    const struct leg *local = &relay->local;
    /* A short job can write, close and be deleted before its CONNECT has been answered. */
    bool will_read = relay->state == RELAY_RUNNING || relay->state == RELAY_WAITING;
    const struct leg *remote = relay->remote;
    return (remote && remote->pending.length > 0) ||
           (remote && remote->writing == WRITE_DONE && !is_delivered(remote)) ||
           (will_read && local->watcher.fd >= 0 && local->reading != READ_DONE &&
            socket_poll(local->watcher.fd, POLLIN) != 0);
}

static void leave_leg_to_kernel(struct relay *relay, struct leg *leg)
{
    if (leg->watcher.fd < 0 || leg->failure || leg->writing == WRITE_OPEN || is_delivered(leg))
        return;
    size_t length = leg->pending.length;
    if (!socket_send_whole_queue(leg->watcher.fd, &leg->pending))
        return;
    count(relay, leg != &relay->local, length);
    close_leg(leg, true); /* still a reset if it has sent what nobody will read */
}

void relay_leave_to_kernel(struct relay *relay)
{
    if (relay->state == RELAY_WAITING)
        return;
    RELAY_FOREACH_LEG (leg, relay)
        leave_leg_to_kernel(relay, leg);
}

void relay_close(struct relay *relay, enum reason reason)
{
    relay->state = RELAY_DONE;
    relay_pause(relay);
    RELAY_FOREACH_LEG (leg, relay)
        close_leg(leg, reason == REASON_NONE);
    stream_close(relay->stream, reason);
    relay->stream = NULL;
    free(relay->cause);
    relay->cause = NULL;
}

void relay_free(struct relay *relay)
{
    if (relay->remote)
        free(CONTAINER_OF(relay->remote, struct remote_leg, leg));
    relay->remote = NULL;
}
