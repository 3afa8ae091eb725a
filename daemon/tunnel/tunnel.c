#include "base/clock.h"
#include "base/log.h"
#include "base/settings.h"
#include "telemetry/counters.h"
#include "tunnel/internal.h"
#include "tunnel/saved_tunnel.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    /* How long a server waits for the PING that follows its first GOAWAY. */
    RETIRE_GRACE_MS = 1000,
    CLOSING_POLL_MS = 100,
    /* How long an alert or a GOAWAY that reports a fault gets to reach the peer. */
    FAILING_MOST_MS = 1000,
    LAST_STREAM_ID = INT32_MAX - 2,
};

static const struct tunnel_handler no_handler;
static _Thread_local LIST_HEAD(, tunnel) tunnels;

static void log_event(const struct tunnel *tunnel, enum log_level level, const char *event)
{
    const struct tls_session *tls = tunnel_view(tunnel).tls;
    LOG_FIELDS(level, LOG_TUNNEL, event, LOG_NUMBER("tunnel", tunnel->id),
               LOG_BARE("role", tunnel->is_server ? "server" : "client"),
               LOG_BARE("peer", address_text(&tunnel->peer).text),
               LOG_TEXT("identity", tls ? tls_peer_identity(tls) : NULL),
               LOG_TEXT("cipher", tls ? tls_cipher_name(tls) : NULL),
               LOG_TEXT("cause", tunnel->cause));
}

void tunnel_log(const struct tunnel *tunnel, const char *event)
{
    if (log_enabled(LOG_DEBUG, LOG_TUNNEL))
        log_event(tunnel, LOG_DEBUG, event);
}

static const char *cause_of(const struct tunnel *tunnel)
{
    return tunnel->cause ? tunnel->cause : "the tunnel closed";
}

void tunnel_set_listed(struct tunnel *tunnel, bool listed)
{
    if (listed == tunnel->is_listed)
        return;
    tunnel->is_listed = listed;
    counters[tunnel->is_server ? COUNTER_TUNNELS_INBOUND : COUNTER_TUNNELS_OUTBOUND] +=
        listed ? 1 : -1;
    if (listed)
        LIST_INSERT_HEAD(&tunnels, tunnel, listed);
    else
        LIST_REMOVE(tunnel, listed);
}

static void on_reap(struct task *task)
{
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, reap);
    tunnel_set_listed(tunnel, false);
    if (tunnel->handler->on_closed)
        tunnel->handler->on_closed(tunnel->owner, tunnel, tunnel->reason, cause_of(tunnel));
    nghttp2_session_del(tunnel->session);
    tls_free(tunnel->tls);
    framer_free(&tunnel->framer);
    queue_clear(&tunnel->frames);
    queue_clear(&tunnel->unsent);
    queue_clear(&tunnel->partial_record);
    free(tunnel->cause);
    free(tunnel);
}

static void finish_closing(struct tunnel *tunnel)
{
    if (tunnel->state == TUNNEL_CLOSED)
        return;
    tunnel->state = TUNNEL_CLOSED;
    ev_timer_stop(worker_loop(), &tunnel->deadline);
    wire_close(tunnel);
    queue_clear(&tunnel->frames);
    queue_clear(&tunnel->unsent);
    tunnel->reap.run = on_reap;
    worker_defer(&tunnel->reap); /* after any flush, and callers may still hold the tunnel */
}

/* Lets go of the streams. What is queued has `patience_ms` to reach the peer. */
static void begin_closing(struct tunnel *tunnel, enum reason reason, const char *cause,
                          int64_t patience_ms)
{
    if (tunnel->state >= TUNNEL_CLOSING)
        return;
    tunnel->state = TUNNEL_CLOSING;
    tunnel->reason = reason;
    tunnel->cause = strdup(cause);
    if (reason == REASON_REVOKED)
        counters[tunnel->is_server ? COUNTER_REVOKED_INBOUND : COUNTER_REVOKED_OUTBOUND]++;

    /* A client's failures show in its flows' access lines. A server's may have no flow. */
    static _Thread_local struct log_ration ration;
    bool notable = tunnel->is_server && reason != REASON_NONE && reason != REASON_TUNNEL_LOST &&
                   reason != REASON_STOPPED;
    if (notable && log_ration_allows(&ration, LOG_TUNNEL, worker_now_ms()))
        log_event(tunnel, LOG_WARN, "tunnel closed");
    else
        tunnel_log(tunnel, "tunnel closed");

    while (!TAILQ_EMPTY(&tunnel->streams))
        stream_on_reset(TAILQ_FIRST(&tunnel->streams), reason, cause);
    if (patience_ms == 0) {
        finish_closing(tunnel);
    } else if (tunnel->state == TUNNEL_CLOSING) {
        tunnel->closing_until_ms = worker_now_ms() + patience_ms;
        worker_start_timer(&tunnel->deadline, CLOSING_POLL_MS);
        wire_flush_soon(tunnel);
    }
}

void tunnel_fail(struct tunnel *tunnel, enum reason reason, const char *format, ...)
{
    struct error cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
    bool worth_telling = reason == REASON_TLS || reason == REASON_WRONG_IDENTITY ||
                         reason == REASON_REVOKED || reason == REASON_HTTP2;
    begin_closing(tunnel, reason, cause.text,
                  worth_telling && tunnel->state != TUNNEL_DIALING ? FAILING_MOST_MS : 0);
    if (!worth_telling)
        finish_closing(tunnel);
}

static void begin_closing_as_lost(struct tunnel *tunnel, enum reason reason, const char *cause,
                                  int64_t patience_ms)
{
    struct error text;
    if (tunnel->state == TUNNEL_HANDSHAKING)
        error_set(&text, "the TLS handshake broke off: %s", cause);
    else if (tunnel->peer_goaway_code != NGHTTP2_NO_ERROR)
        error_set(&text, "tunnel lost: the peer sent GOAWAY with %s",
                  nghttp2_http2_strerror(tunnel->peer_goaway_code));
    else
        error_set(&text, "tunnel lost: %s", cause);
    begin_closing(tunnel, reason, text.text, patience_ms);
}

void tunnel_on_lost(struct tunnel *tunnel, enum reason reason, const char *cause)
{
    begin_closing_as_lost(tunnel, reason, cause, 0);
    finish_closing(tunnel);
}

void tunnel_on_peer_closed(struct tunnel *tunnel)
{
    begin_closing_as_lost(tunnel, REASON_TUNNEL_LOST, "closed by the peer", FAILING_MOST_MS);
}

void tunnel_forget(struct tunnel *tunnel)
{
    tunnel->muted = true;
    tunnel->reason = REASON_STOPPED;
    while (!TAILQ_EMPTY(&tunnel->streams)) {
        struct stream *stream = TAILQ_FIRST(&tunnel->streams);
        stream_detach(stream);
        if (!stream->handler) /* restored, and not yet given an owner */
            stream_close(stream, REASON_STOPPED);
    }
    worker_unregister(tunnel->socket.fd);
    finish_closing(tunnel);
    tunnel_set_listed(tunnel, false);
}

void tunnel_go_live(struct tunnel *tunnel, const void *group)
{
    tunnel->muted = false;
    tunnel->group = group;
    tunnel->heard_ms = worker_now_ms();
    tunnel_set_listed(tunnel, true);
    if (tunnel->state == TUNNEL_OPEN)
        headroom_announce(tunnel);
    tunnel_set_narrow(tunnel, false);
    tunnel_log(tunnel, "tunnel inherited");
    worker_start_timer(&tunnel->deadline, CLOSING_POLL_MS);
    tunnel_arm_deadline(tunnel);
    wire_watch(tunnel);
    wire_flush_soon(tunnel);
}

bool tunnel_is_spent(const struct tunnel *tunnel)
{
    return tunnel->retirement == RETIREMENT_FINAL && tunnel->stream_count == 0;
}

void tunnel_close_if_spent(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_OPEN || !tunnel_is_spent(tunnel))
        return;
    if (!tunnel->goaway_sent)
        session_send_goaway(tunnel, NGHTTP2_NO_ERROR);
    begin_closing(tunnel, REASON_NONE, "retired, and its last stream has ended",
                  settings.ping_timeout_ms);
}

void tunnel_on_stream_gone(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_OPEN || tunnel->stream_count > 0)
        return;
    if (tunnel_is_spent(tunnel))
        wire_flush_soon(tunnel);
    else if (tunnel->handler->on_idle)
        tunnel->handler->on_idle(tunnel->owner, tunnel);
}

static void send_ping(struct tunnel *tunnel)
{
    tunnel->probe_sent_us = clock_read_us(CLOCK_MONOTONIC);
    session_submitted(tunnel, nghttp2_submit_ping(tunnel->session, NGHTTP2_FLAG_NONE, NULL));
}

void tunnel_finish_retiring(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_OPEN || tunnel->retirement != RETIREMENT_ANNOUNCED)
        return;
    tunnel->retirement = RETIREMENT_FINAL;
    session_send_goaway(tunnel, NGHTTP2_NO_ERROR);
    tunnel_arm_deadline(tunnel);
}

void tunnel_retire(struct tunnel *tunnel)
{
    if (tunnel->retirement != RETIREMENT_NONE || tunnel->state >= TUNNEL_CLOSING)
        return;
    if (tunnel->state != TUNNEL_OPEN || !tunnel->is_server) {
        tunnel->retirement = RETIREMENT_FINAL;
        wire_flush_soon(tunnel);
        return;
    }
    /* Requests already on their way are still served: the PING's answer comes after them. */
    tunnel->retirement = RETIREMENT_ANNOUNCED;
    session_submitted(tunnel, nghttp2_submit_shutdown_notice(tunnel->session));
    send_ping(tunnel);
    tunnel_arm_deadline(tunnel);
}

void tunnel_check_expiry(struct tunnel *tunnel)
{
    if (tunnel->retirement == RETIREMENT_NONE && clock_wall_ms() >= tls_expiry_ms(tunnel->tls)) {
        tunnel_log(tunnel, "tunnel retired: a certificate has expired");
        tunnel_retire(tunnel);
    }
}

void tunnel_check_revocation(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_OPEN || !tls_peer_revoked(tunnel->tls))
        return;
    if (tunnel->is_server)
        session_send_goaway(tunnel, NGHTTP2_NO_ERROR);
    tunnel_fail(tunnel, REASON_REVOKED, "the peer's certificate has been revoked");
}

void tunnel_on_probe_answered(struct tunnel *tunnel, bool was_ping)
{
    if (tunnel->probe_sent_us != 0)
        tunnel->round_trip_us =
            (uint32_t)MIN(clock_read_us(CLOCK_MONOTONIC) - tunnel->probe_sent_us, INT32_MAX);
    tunnel->probe_sent_us = 0;
    if (was_ping) {
        tunnel_finish_retiring(tunnel);
        tunnel_arm_deadline(tunnel);
    }
}

/* For a settled tunnel. Any bytes from the peer prove it alive, so a busy tunnel needs no PING. */
void tunnel_arm_deadline(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_OPEN)
        return;
    int64_t quiet_ms = worker_now_ms() - tunnel->heard_ms;
    worker_start_timer(&tunnel->deadline, tunnel->retirement == RETIREMENT_ANNOUNCED
                                              ? RETIRE_GRACE_MS
                                              : MAX(settings.ping_interval_ms - quiet_ms, 1));
}

static void check_pulse(struct tunnel *tunnel)
{
    int64_t now_ms = worker_now_ms();
    if (tunnel->pinged_ms > tunnel->heard_ms &&
        now_ms - tunnel->pinged_ms >= settings.ping_timeout_ms) {
        tunnel_fail(tunnel, REASON_TIMEOUT, "tunnel lost: no answer to a ping in %lld ms",
                    (long long)settings.ping_timeout_ms);
        return;
    }
    if (now_ms - tunnel->heard_ms < settings.ping_interval_ms) {
        tunnel_arm_deadline(tunnel);
    } else {
        if (tunnel->pinged_ms <= tunnel->heard_ms) {
            tunnel->pinged_ms = now_ms;
            send_ping(tunnel);
        }
        worker_start_timer(&tunnel->deadline,
                           tunnel->pinged_ms + settings.ping_timeout_ms - now_ms);
    }
    tunnel_check_expiry(tunnel);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct tunnel *tunnel = CONTAINER_OF(timer, struct tunnel, deadline);
    if (tunnel->state == TUNNEL_DIALING) {
        tunnel_fail(tunnel, REASON_TUNNEL_BLOCKED,
                    "connection timed out, maybe a NetworkPolicy is blocking HBONE port %u",
                    tunnel->peer.port);
    } else if (tunnel->state == TUNNEL_CLOSING) {
        if (wire_is_delivered(tunnel) || worker_now_ms() >= tunnel->closing_until_ms)
            finish_closing(tunnel);
        else
            worker_start_timer(timer, CLOSING_POLL_MS);
    } else if (!tunnel->settled) {
        tunnel_fail(tunnel, REASON_TIMEOUT, "%s did not finish in %lld ms",
                    tunnel->session ? "the HTTP/2 preface" : "the TLS handshake",
                    (long long)settings.handshake_timeout_ms);
    } else if (tunnel->retirement == RETIREMENT_ANNOUNCED) {
        tunnel_finish_retiring(tunnel);
    } else {
        check_pulse(tunnel);
    }
}

static void begin_handshake(struct tunnel *tunnel)
{
    tunnel->state = TUNNEL_HANDSHAKING;
    if (tunnel->socket.fd >= 0 && !socket_local_address(tunnel->socket.fd, &tunnel->local)) {
        tunnel_on_lost(tunnel, REASON_OVERLOADED, strerror(errno));
        return;
    }
    worker_start_timer(&tunnel->deadline, settings.handshake_timeout_ms);
    wire_flush_soon(tunnel);
}

void tunnel_on_connected(struct tunnel *tunnel)
{
    int error = socket_error(tunnel->socket.fd);
    if (error == 0)
        begin_handshake(tunnel);
    else
        tunnel_fail(tunnel, REASON_CONNECT_FAILED, "connecting to %s: %s",
                    address_text(&tunnel->peer).text, strerror(error));
}

void tunnel_on_established(struct tunnel *tunnel)
{
    tunnel->state = TUNNEL_OPEN;
    tunnel->probe_sent_us = clock_read_us(CLOCK_MONOTONIC);
    tunnel_log(tunnel, "tunnel established");
    if (!session_start(tunnel)) {
        tunnel_fail(tunnel, REASON_OVERLOADED, "out of memory");
    } else if (tunnel->is_server && tunnel->retirement != RETIREMENT_NONE) {
        /* Retired during the handshake. The client's first request is on its way. */
        tunnel->retirement = RETIREMENT_NONE;
        tunnel_retire(tunnel);
    } else if (tunnel->handler->on_room) {
        tunnel->handler->on_room(tunnel->owner, tunnel);
    }
}

struct tunnel *tunnel_new(int fd, bool is_server, struct tls_session *tls, const void *group)
{
    static _Atomic uint64_t last_id;
    struct tunnel *tunnel = tls ? calloc(1, sizeof *tunnel) : NULL;
    if (!tunnel) {
        tls_free(tls);
        if (fd >= 0)
            share_close(fd);
        return NULL;
    }
    tunnel->id = ++last_id;
    tunnel->is_server = is_server;
    tunnel->handler = &no_handler;
    tunnel->group = group;
    tunnel->tls = tls;
    tunnel->terms = (struct terms){
        .stream_window = headroom_wide_window(),
        .tunnel_window = MAX(settings.tunnel_window_bytes, NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE),
        .frame_bytes = settings.frame_bytes,
        .most_streams = settings.max_inbound_streams,
    };
    tunnel->send_window = NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE;
    tunnel->peer_stream_window = NGHTTP2_INITIAL_WINDOW_SIZE;
    tunnel->peer_frame_bytes = LEAST_FRAME_BYTES;
    tunnel->peer_most_streams = 1;
    tunnel->heard_ms = worker_now_ms();
    TAILQ_INIT(&tunnel->streams);
    TAILQ_INIT(&tunnel->ready);
    framer_init(&tunnel->framer, is_server, tunnel->terms.frame_bytes);
    ev_init(&tunnel->deadline, on_deadline);
    wire_init(tunnel, fd);
    tunnel_set_listed(tunnel, true);
    return tunnel;
}

struct tunnel *tunnel_connect(int dialing_fd, const struct address *peer, struct tls_session *tls,
                              const void *group)
{
    struct tunnel *tunnel = tunnel_new(dialing_fd, false, tls, group);
    if (!tunnel)
        return NULL;
    tunnel->peer = *peer;
    tunnel_log(tunnel, "tunnel dialing");
    worker_start_timer(&tunnel->deadline, settings.connect_timeout_ms);
    wire_watch(tunnel);
    return tunnel;
}

struct tunnel *tunnel_accept(int fd, const struct address *peer, struct tls_session *tls,
                             const void *group)
{
    struct tunnel *tunnel = tunnel_new(fd, true, tls, group);
    if (!tunnel)
        return NULL;
    tunnel->peer = *peer;
    begin_handshake(tunnel);
    return tunnel;
}

struct tunnel *tunnel_connect_through(struct stream *carrier, struct tls_session *tls,
                                      const void *group)
{
    struct tunnel *tunnel = tunnel_new(-1, false, tls, group);
    if (!tunnel) {
        stream_close(carrier, REASON_OVERLOADED);
        return NULL;
    }
    if (carrier->tunnel)
        tunnel->peer = carrier->tunnel->peer;
    wire_use_carrier(tunnel, carrier);
    begin_handshake(tunnel);
    return tunnel;
}

void tunnel_set_owner(struct tunnel *tunnel, const struct tunnel_handler *handler, void *owner)
{
    tunnel->handler = handler ? handler : &no_handler;
    tunnel->owner = owner;
}

bool tunnel_is_settled(const struct tunnel *tunnel)
{
    return tunnel->settled;
}

bool tunnel_has_room(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_OPEN || tunnel->fault || tunnel->write_failed ||
        tunnel->is_leaving ||
        tunnel->stream_count >= MIN(tunnel->peer_most_streams, settings.pool_max_streams))
        return false;
    tunnel_check_expiry(tunnel);
    return tunnel->retirement == RETIREMENT_NONE;
}

struct stream *tunnel_open_stream(struct tunnel *tunnel, const struct connect_request *request,
                                  const struct stream_handler *handler, void *owner)
{
    int32_t id = session_send_request(tunnel, request);
    if (id < 0)
        return NULL;
    struct stream *stream = stream_new(tunnel, id);
    if (stream)
        stream_set_owner(stream, handler, owner);
    else
        session_send_reset(tunnel, id, NGHTTP2_CANCEL);
    if (id >= LAST_STREAM_ID)
        tunnel_retire(tunnel);
    return stream;
}

size_t tunnel_queued_bytes(const struct tunnel *tunnel)
{
    if (tunnel->state == TUNNEL_CLOSED)
        return 0;
    return queue_footprint(&tunnel->frames) + queue_footprint(&tunnel->unsent);
}

struct tunnel_view tunnel_view(const struct tunnel *tunnel)
{
    return (struct tunnel_view){
        .id = tunnel->id,
        .is_server = tunnel->is_server,
        .is_inner = tunnel->is_inner,
        .is_retired = tunnel->retirement != RETIREMENT_NONE || tunnel->state >= TUNNEL_CLOSING,
        .tls = tunnel->session || tunnel->state == TUNNEL_OPEN ? tunnel->tls : NULL,
        .fd = tunnel->socket.fd,
        .peer = tunnel->peer,
        .local = tunnel->local,
        .stream_count = tunnel->stream_count,
        .round_trip_us = tunnel->round_trip_us,
        .send_window = tunnel->send_window,
        .group = tunnel->group,
    };
}

struct tunnel *tunnel_next(const struct tunnel *tunnel, const void *group)
{
    struct tunnel *next = tunnel ? LIST_NEXT(tunnel, listed) : LIST_FIRST(&tunnels);
    while (next && group && next->group != group)
        next = LIST_NEXT(next, listed);
    return next;
}
