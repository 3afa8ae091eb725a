/* Looks after relays that no event would wake.
 *
 * A socket that is neither read nor written gives no event when it is reset or times out, and
 * nothing tells when the kernel has delivered what we wrote. So relays in those states are
 * patrolled: often at first, then every few seconds. Those that hold a sender back are also looked
 * at by flow/stalls.h, far more often. */
#include "flow/relay_internal.h"

enum {
    PATROL_PERIOD_MS = 100,
    PATROL_LONGEST_GAP = 32,
    /* A side that blocks the last bytes of a failed flow gets 10 s. */
    PATROLS_STUCK_MOST = 100,
    /* One that writes meanwhile, and so would have met a reset by now, gets 1 s. */
    PATROLS_STUCK_WRITING_MOST = 10,
    /* A reader that is merely busy costs no copy into the queue. */
    READ_AHEAD_AFTER_MS = 8,
    ASK_OF_READER_AFTER_MS = 500,
};

static _Thread_local LIST_HEAD(, relay) patrolled;
static _Thread_local ev_timer patrol_timer;

/* Returns whether a later look could find more to do. */
static bool look_at_plain_leg(struct relay *relay, struct leg *leg)
{
    struct stalls *stalls = relay->stall.stalls;
    const struct leg *sink = relay_other_leg(relay, leg);
    if (leg->reading != READ_PAUSED || sink->failure || !leg_has_room_ahead(sink))
        return false;
    if (relay_is_narrow(relay) ||
        (leg == &relay->local ? far_socket_is_open(&stalls->sockets, leg->watcher.fd)
                              : worker_now_ms() - sink->waiting_since_ms < READ_AHEAD_AFTER_MS))
        return true;
    leg->runs_ahead = true;
    relay_set_reading(relay, leg, READ_OPEN);
    return false;
}

bool relay_look_at_stall(struct stall *stall)
{
    struct relay *relay = CONTAINER_OF(stall, struct relay, stall);
    if (relay->state != RELAY_RUNNING)
        return false;
    if (!relay->stream) {
        bool local_needs_more = look_at_plain_leg(relay, &relay->local);
        return look_at_plain_leg(relay, relay->remote) || local_needs_more;
    }
    if (relay->local.reading != READ_PAUSED || stream_uses_headroom(relay->stream))
        return false;
    if (far_socket_is_open(&stall->stalls->sockets, relay->local.watcher.fd))
        return true;
    stream_use_headroom(relay->stream);
    return false;
}

static size_t stalled_bytes(struct relay *relay, struct leg *leg, int64_t least_ms)
{
    int64_t waited_ms = worker_now_ms() - leg->waiting_since_ms;
    if (leg->pending.length == 0 || waited_ms < ASK_OF_READER_AFTER_MS)
        return 0;
    /* Never 0, which stands for no look yet. */
    uint32_t unread = 1 + (uint32_t)socket_unacknowledged(leg->watcher.fd);
    if (leg == &relay->local)
        unread += (uint32_t)far_socket_unread(&relay->stall.stalls->sockets, leg->watcher.fd);
    if (unread == leg->unread)
        return waited_ms >= least_ms ? queue_footprint(&leg->pending) : 0;
    leg->unread = unread;
    leg->waiting_since_ms = worker_now_ms();
    return 0;
}

size_t relay_stalled_bytes(struct relay *relay, int64_t least_ms)
{
    size_t bytes = 0;
    RELAY_FOREACH_LEG (leg, relay)
        bytes += stalled_bytes(relay, leg, least_ms);
    return bytes;
}

/* Once our own FIN is queued, the kernel reports ECONNRESET even if the other end's FIN came first.
 * So that error is left in the socket: reading gives EOF if a FIN came, and the error if not. */
static int find_failure(const struct leg *leg)
{
    if (leg->writing == WRITE_DONE && leg->reading != READ_DONE)
        return socket_poll(leg->watcher.fd, 0) & POLLERR ? EPIPE : 0;
    return socket_error(leg->watcher.fd);
}

/* Returns whether the leg still needs patrols. The relay may have ended. */
static bool patrol_leg(struct relay *relay, struct leg *leg)
{
    if (leg->watcher.fd < 0 || (worker_watched(&leg->watcher) && !leg_is_half_closed(leg)))
        return false;
    if (leg_is_half_closed(leg) && !leg->probes_often) {
        leg->probes_often = true;
        socket_probe_often(leg->watcher.fd);
    }
    if (leg_is_half_closed(leg) && socket_is_deserted(leg->watcher.fd)) {
        relay_lose_leg(relay, leg, ETIMEDOUT);
        return true;
    }
    bool is_read = worker_watched(&leg->watcher) & EV_READ; /* then reading finds the error */
    int failure = leg->failure || is_read ? 0 : find_failure(leg);
    if (failure)
        relay_on_write_failed(relay, leg, failure);
    return true;
}

static bool is_stuck(struct relay *relay, const struct leg *leg)
{
    uint32_t progress = (uint32_t)(relay->bytes.sent + relay->bytes.received);
    if (relay->state == RELAY_FLUSHING)
        progress -= (uint32_t)socket_unacknowledged(leg->watcher.fd);
    relay->patrols_stuck = progress == relay->progress ? relay->patrols_stuck + 1 : 0;
    relay->progress = progress;
    bool expects_reset = relay->discarded && relay_is_aborting(relay);
    return relay->patrols_stuck >=
           (expects_reset ? PATROLS_STUCK_WRITING_MOST : PATROLS_STUCK_MOST);
}

static bool patrol(struct relay *relay)
{
    relay_equip(relay);
    bool flushing = relay->state == RELAY_FLUSHING;
    struct leg *local = &relay->local;
    const struct leg *survivor = relay_survivor(relay);
    struct leg *failed = local->failure || !relay->remote ? local : relay->remote;
    if (flushing && !relay_owes(relay, survivor)) {
        relay_end(relay, REASON_NONE, NULL);
    } else if (flushing && (relay->discarded || relay_is_aborting(relay)) &&
               is_stuck(relay, survivor)) {
        relay_end(relay, REASON_RESET, "the application writes, but does not read its last bytes");
    } else if (!flushing && failed->failure && is_stuck(relay, failed)) {
        relay_lose_leg(relay, failed, failed->failure);
    }
    uint32_t number = ++relay->patrols;
    /* Asking the kernel costs system calls, so the gaps between those patrols double. */
    if (relay->state == RELAY_DONE || !(powerof2(number) || number % PATROL_LONGEST_GAP == 0))
        return true;
    bool needed = false;
    RELAY_FOREACH_LEG (leg, relay)
        needed |= patrol_leg(relay, leg);
    return needed || relay->state != RELAY_RUNNING || failed->failure || relay->is_bare;
}

void patrol_leave(struct relay *relay)
{
    if (relay->is_patrolled)
        LIST_REMOVE(relay, patrolled);
    relay->is_patrolled = false;
}

static void on_patrol(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    /* Ending a relay ends no other, so the next one stays listed. */
    for (struct relay *relay = LIST_FIRST(&patrolled), *next = NULL; relay; relay = next) {
        next = LIST_NEXT(relay, patrolled);
        if (!patrol(relay))
            patrol_leave(relay);
    }
    if (!LIST_EMPTY(&patrolled))
        worker_start_timer(timer, PATROL_PERIOD_MS);
}

void patrol_join(struct relay *relay)
{
    if (relay->is_patrolled)
        return;
    relay->is_patrolled = true;
    relay->patrols = 0;
    LIST_INSERT_HEAD(&patrolled, relay, patrolled);
    if (!ev_is_active(&patrol_timer)) {
        ev_init(&patrol_timer, on_patrol);
        worker_start_timer(&patrol_timer, PATROL_PERIOD_MS);
    }
}
