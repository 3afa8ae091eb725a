/* Bytes pass through two areas that the worker lends for one turn: the application's are read
 * straight into the plaintext area and sealed into the other, and back. A tunnel keeps only what
 * is left over: half a record, or ciphertext that the socket would not take. */
#include "base/margin.h"
#include "base/reserve.h"
#include "io/pacing.h"
#include "tunnel/internal.h"

enum {
    SEALED_BYTES = TLS_SEALED_BOUND(TUNNEL_TURN_BYTES) + TLS_MOST_RECORD,
    SHORT_TURN_BYTES = 16 * 1024,
    BULK_TURN_BYTES = 120 * 1024, /* more than a burst of small messages makes */
    PACED_TURN_BYTES = 32 * 1024, /* a timer for less is rare */
    MOST_PACING_CHECKS = 64,      /* by then the least round trip is known */
};

struct work_areas {
    struct margin before;
    uint8_t sealed[SEALED_BYTES];
    uint8_t plain[SEALED_BYTES];
    struct margin after;
};

/* An inner tunnel receives while the outer one's bytes are still in the outer areas. */
static struct work_areas *borrow_areas(struct tunnel *tunnel)
{
    static _Thread_local struct work_areas *by_depth[2];
    struct work_areas **areas = &by_depth[tunnel->is_inner];
    if (!*areas)
        *areas = reserve_malloc(sizeof **areas);
    if (!*areas)
        tunnel_on_lost(tunnel, REASON_OVERLOADED, "out of memory");
    return *areas;
}

/* The kernel's want of memory leaves the connection standing, and all its flows with it. */
static bool is_passing(int failure)
{
    return failure == EAGAIN || failure == ENOMEM || failure == ENOBUFS;
}

static void fail_for_tls(struct tunnel *tunnel)
{
    struct error error;
    enum reason reason = tls_failure(tunnel->tls, &error);
    h2_drop_output(tunnel->h2); /* only the alert can still be sent */
    tunnel_fail(tunnel, reason, "%s", error.text);
}

/* The first `length` bytes of the sealed area begin at a record. */
static void receive(struct tunnel *tunnel, struct work_areas *areas, size_t length)
{
    size_t consumed = 0;
    size_t produced = 0;
    tunnel->heard_ms = worker_now_ms();
    if (length >= BULK_TURN_BYTES)
        tunnel->bulk_ms = worker_now_ms();
    enum tls_status status =
        tls_open(tunnel->tls, areas->sealed, length, &consumed, areas->plain, &produced);
    if (status == TLS_OK &&
        !remainder_keep(&tunnel->partial_record, areas->sealed + consumed, length - consumed)) {
        tunnel_fail(tunnel, REASON_OVERLOADED, "out of memory");
        return;
    }
    if (tunnel->state == TUNNEL_HANDSHAKING) {
        wire_flush_soon(tunnel);
        if (status == TLS_OK ? tls_established(tunnel->tls) : produced > 0)
            tunnel_on_established(tunnel);
    }
    h2_receive(tunnel->h2, areas->plain, produced);
    if (status == TLS_FAILED)
        fail_for_tls(tunnel);
    else if (status == TLS_CLOSED)
        tunnel_on_peer_closed(tunnel);
}

/* A closing tunnel still reads, and drops what it gets: closing a socket with unread input would
 * reset it, and lose our last records. */
static void read_socket(struct tunnel *tunnel)
{
    struct work_areas *areas = borrow_areas(tunnel);
    if (!areas)
        return;
    size_t kept = tunnel->partial_record.length;
    ssize_t length = recv(tunnel->socket.fd, areas->sealed + kept, SEALED_BYTES - kept, 0);
    if (length < 0 && is_passing(errno))
        return;
    if (length <= 0) {
        tunnel_on_lost(tunnel, REASON_TUNNEL_LOST,
                       length == 0 ? "closed by the peer" : strerror(errno));
    } else if (tunnel->state != TUNNEL_CLOSING) {
        remainder_take(&tunnel->partial_record, areas->sealed);
        receive(tunnel, areas, kept + (size_t)length);
    }
}

static void note_output(struct tunnel *tunnel, size_t length)
{
    if (length >= BULK_TURN_BYTES)
        tunnel->bulk_ms = worker_now_ms();
    if (length >= PACED_TURN_BYTES && tunnel->pacing_checks < MOST_PACING_CHECKS) {
        tunnel->pacing_checks++;
        pacing_fit(tunnel->socket.fd, wire_least_round_trip_us(tunnel));
    }
}

/* Seals one turn's worth of frames, and returns their length in the sealed area. */
static size_t seal_turn(struct tunnel *tunnel, struct work_areas *areas)
{
    assert(tunnel->group); /* a successor may be about to use the same keys and numbers */
    /* What the socket refuses is held. */
    bool is_short = budget_level(tunnel->group->account) >= BUDGET_SHORT;
    size_t length =
        h2_take_output(tunnel->h2, areas->plain, is_short ? SHORT_TURN_BYTES : TUNNEL_TURN_BYTES);
    if (length == 0)
        return 0;
    note_output(tunnel, length);
    size_t sealed = tls_seal(tunnel->tls, areas->plain, length, areas->sealed);
    if (sealed == 0)
        tunnel_on_lost(tunnel, REASON_TLS, "cannot encrypt");
    return sealed;
}

static void set_output(struct tunnel *tunnel, enum output_state state)
{
    assert(state > tunnel->output);
    tunnel->output = state;
}

/* False when out of memory. */
static bool write_out(struct tunnel *tunnel, const uint8_t *sealed, size_t length)
{
    int fd = tunnel->socket.fd;
    bool direct = fd >= 0 && tunnel->unsent.length == 0;
    ssize_t sent = direct && length > 0 ? socket_send(fd, sealed, length) : 0;
    if (sent < 0 && is_passing(errno))
        sent = 0;
    if (sent >= 0 && !queue_append_shared(&tunnel->unsent, sealed + sent, length - (size_t)sent))
        return false;
    if (fd >= 0 && !direct)
        sent = socket_send_queue(fd, &tunnel->unsent);
    else if (tunnel->outer_stream && tunnel->unsent.length > 0)
        stream_wake(tunnel->outer_stream);
    if (sent < 0 && !is_passing(errno)) {
        socket_end_input(fd); /* reading will find the end, after whatever the peer had to say */
        set_output(tunnel, OUTPUT_FAILED);
        queue_clear(&tunnel->unsent);
    }
    if (!tunnel->is_blocked || sent > 0)
        tunnel->sent_ms = worker_now_ms();
    tunnel->is_blocked = tunnel->output == OUTPUT_FAILED || tunnel->unsent.length > 0;
    return true;
}

/* Takes a closing tunnel, whose output has all gone, one step on. Returns whether that made more.
 */
static bool close_output(struct tunnel *tunnel)
{
    if (tunnel->output == OUTPUT_OPEN) {
        tls_shutdown(tunnel->tls); /* close_notify, unless an alert has been sent */
        set_output(tunnel, OUTPUT_NOTIFIED);
        return true;
    }
    set_output(tunnel, OUTPUT_SHUT);
    if (tunnel->outer_stream)
        stream_finish(tunnel->outer_stream);
    else
        shutdown(tunnel->socket.fd, SHUT_WR); /* if this fails, the close sends the FIN */
    return false;
}

static void flush(struct tunnel *tunnel)
{
    if (!tunnel->group)
        return; /* it has been held since the flush was deferred */
    const char *fault = h2_view(tunnel->h2).fault;
    if (fault)
        tunnel_on_lost(tunnel, REASON_OVERLOADED, fault);
    tunnel_close_if_spent(tunnel);
    if (tunnel->state == TUNNEL_DIALING || tunnel->state == TUNNEL_CLOSED ||
        tunnel->output >= OUTPUT_SHUT)
        return;
    struct work_areas *areas = borrow_areas(tunnel);
    if (!areas)
        return;
    bool sound = tls_take_output(tunnel->tls, &tunnel->unsent);
    /* Even a blocked socket may have room by now, and then there is no need to wait a turn. */
    if (sound && tunnel->is_blocked)
        sound = write_out(tunnel, areas->sealed, 0);
    if (sound && !tunnel->is_blocked)
        sound = write_out(tunnel, areas->sealed, seal_turn(tunnel, areas));
    if (!sound)
        tunnel_on_lost(tunnel, REASON_OVERLOADED, "out of memory");
    if (tunnel->state == TUNNEL_CLOSED)
        return;

    wire_charge(tunnel);
    bool more = h2_view(tunnel->h2).has_output;
    if (!tunnel->is_blocked && tunnel->state == TUNNEL_CLOSING && !more)
        more = close_output(tunnel);
    if (!tunnel->is_blocked && more)
        worker_start_timer(&tunnel->next_turn, 0); /* after others have had theirs */
    wire_watch(tunnel);
}

static void on_flush(struct task *task)
{
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, flush);
    /* What the flush itself queues waits for the next turn, so that one tunnel cannot hog this. */
    flush(tunnel);
    tunnel->is_flush_deferred = false;
    struct h2_view session = h2_view(tunnel->h2);
    if (tunnel->state == TUNNEL_OPEN && (session.fault || session.is_spent))
        wire_flush_soon(tunnel);
}

void wire_flush_soon(void *owner)
{
    struct tunnel *tunnel = owner;
    if (tunnel->is_flush_deferred || tunnel->state == TUNNEL_CLOSED || !tunnel->group)
        return;
    tunnel->is_flush_deferred = true;
    task_defer(&tunnel->flush);
}

bool wire_is_blocked(void *owner)
{
    return ((struct tunnel *)owner)->is_blocked;
}

uint32_t wire_least_round_trip_us(void *owner)
{
    return socket_least_round_trip_us(((struct tunnel *)owner)->socket.fd);
}

/* A paced link never makes up for the moments in which a short kernel queue ran dry. */
void wire_on_wide_credit(void *owner, uint32_t round_trip_us)
{
    const struct tunnel *tunnel = owner;
    if (round_trip_us >= LONG_LINK_US && tunnel->socket.fd >= 0)
        socket_fit_unsent(tunnel->socket.fd);
}

static void on_next_turn(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    wire_flush_soon(CONTAINER_OF(timer, struct tunnel, next_turn));
}

static void on_socket(ev_io *watcher, int events)
{
    struct tunnel *tunnel = CONTAINER_OF(watcher, struct tunnel, socket);
    if (tunnel->state == TUNNEL_DIALING) {
        tunnel_on_connected(tunnel);
        return;
    }
    if (events & EV_WRITE)
        wire_flush_soon(tunnel);
    if (wire_is_paused(tunnel))
        wire_watch(tunnel);
    else if (events & EV_READ)
        read_socket(tunnel);
}

/* One that is to move may first have to read the answer to its SETTINGS. */
bool wire_is_paused(const struct tunnel *tunnel)
{
    return tunnel->group && budget_level(tunnel->group->account) == BUDGET_EXCEEDED &&
           tunnel->state == TUNNEL_OPEN && h2_view(tunnel->h2).is_settled && !tunnel->is_leaving;
}

void wire_charge(struct tunnel *tunnel)
{
    if (tunnel->group)
        budget_charge(tunnel->group->account, &tunnel->charged,
                      h2_queued_bytes(tunnel->h2) + queue_footprint(&tunnel->unsent));
}

void wire_watch(struct tunnel *tunnel)
{
    if (tunnel->socket.fd < 0)
        return;
    int events =
        (wire_is_paused(tunnel) ? 0 : EV_READ) | (tunnel->unsent.length > 0 ? EV_WRITE : 0);
    if (tunnel->state == TUNNEL_DIALING)
        events = EV_WRITE;
    else if (tunnel->state == TUNNEL_CLOSED || !tunnel->group)
        events = 0;
    worker_watch(&tunnel->socket, events);
}

void wire_init(struct tunnel *tunnel, int fd)
{
    worker_start_io(&tunnel->socket, on_socket, fd, 0);
    ev_init(&tunnel->next_turn, on_next_turn);
    tunnel->flush.run = on_flush;
}

static void on_outer_data(void *owner, const uint8_t *bytes, size_t length)
{
    struct tunnel *tunnel = owner;
    stream_consume(tunnel->outer_stream, length); /* the inner windows bound what can pile up */
    struct work_areas *areas = borrow_areas(tunnel);
    while (areas && length > 0 && tunnel->state < TUNNEL_CLOSING) {
        size_t kept = remainder_take(&tunnel->partial_record, areas->sealed);
        size_t part = MIN(length, SEALED_BYTES - kept);
        memcpy(areas->sealed + kept, bytes, part);
        bytes += part;
        length -= part;
        receive(tunnel, areas, kept + part);
    }
}

static void on_outer_end(void *owner)
{
    tunnel_on_lost(owner, REASON_TUNNEL_LOST, "closed by the gateway");
}

static void on_outer_reset(void *owner, enum reason reason, const char *cause)
{
    tunnel_on_lost(owner, reason == REASON_NONE ? REASON_TUNNEL_LOST : reason, cause);
}

static size_t pull_for_outer(void *owner, const struct iovec *vectors, int count,
                             UNUSED size_t room)
{
    struct tunnel *tunnel = owner;
    size_t length = 0;
    for (int i = 0; i < count; i++)
        length += queue_take(&tunnel->unsent, vectors[i].iov_base, vectors[i].iov_len);
    tunnel->sent_ms = worker_now_ms();
    if (tunnel->unsent.length == 0)
        wire_flush_soon(tunnel);
    return length;
}

static const struct stream_handler outer_handler = {
    .on_data = on_outer_data,
    .on_end = on_outer_end,
    .on_reset = on_outer_reset,
    .pull = pull_for_outer,
};

struct tunnel *stream_inner_tunnel(const struct stream *stream)
{
    return stream_owner(stream, &outer_handler);
}

void wire_use_outer_stream(struct tunnel *tunnel, struct stream *outer_stream)
{
    tunnel->is_inner = true;
    tunnel->outer_stream = outer_stream;
    stream_set_owner(outer_stream, &outer_handler, tunnel);
}

bool wire_is_delivered(const struct tunnel *tunnel)
{
    /* A gateway may hold bytes, and would drop them on a reset: only its END_STREAM tells. */
    if (tunnel->is_inner)
        return false;
    return tunnel->output == OUTPUT_FAILED ||
           (tunnel->output == OUTPUT_SHUT && socket_unacknowledged(tunnel->socket.fd) == 0);
}

void wire_close(struct tunnel *tunnel)
{
    ev_io_stop(worker_loop(), &tunnel->socket);
    ev_timer_stop(worker_loop(), &tunnel->next_turn);
    share_close(tunnel->socket.fd);
    if (tunnel->outer_stream && tunnel->reason == REASON_NONE)
        stream_finish(tunnel->outer_stream);
    stream_close(tunnel->outer_stream, tunnel->reason);
    tunnel->outer_stream = NULL;
}
