#include "base/clock.h"
#include "log/log.h"
#include "settings/settings.h"
#include "telemetry/counters.h"
#include "tunnel/internal.h"
#include "tunnel/pool.h"

#include <nghttp2/nghttp2.h>

enum {
    /* How long a server waits for the PING that follows its first GOAWAY. */
    RETIRE_GRACE_MS = 1000,
    CLOSING_POLL_MS = 100,
    /* How long an alert or a GOAWAY that reports a fault gets to reach the peer. */
    FAILING_MOST_MS = 1000,
};

static const struct tunnel_handler no_handler;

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

void tunnel_enter(struct tunnel *tunnel, enum tunnel_state state)
{
    assert(state > tunnel->state);
    tunnel->state = state;
}

static void set_group(struct tunnel *tunnel, struct tunnel_group *group)
{
    counters[tunnel->is_server ? COUNTER_TUNNELS_INBOUND : COUNTER_TUNNELS_OUTBOUND] +=
        (group != NULL) - (tunnel->group != NULL);
    if (tunnel->group) {
        budget_charge(tunnel->group->account, &tunnel->charged, 0);
        LIST_REMOVE(tunnel, listed);
    }
    if (group)
        LIST_INSERT_HEAD(&group->members, tunnel, listed);
    tunnel->group = group;
}

static void on_reap(struct task *task)
{
    struct tunnel *tunnel = CONTAINER_OF(task, struct tunnel, reap);
    set_group(tunnel, NULL);
    if (tunnel->handler->on_closed)
        tunnel->handler->on_closed(tunnel->owner, tunnel, tunnel->reason,
                                   tunnel->cause ? tunnel->cause : "the tunnel closed");
    h2_free(tunnel->h2);
    tls_free(tunnel->tls);
    queue_clear(&tunnel->unsent);
    remainder_clear(&tunnel->partial_record);
    free(tunnel->cause);
    free(tunnel);
}

static void finish_closing(struct tunnel *tunnel)
{
    if (tunnel->state == TUNNEL_CLOSED)
        return;
    tunnel_enter(tunnel, TUNNEL_CLOSED);
    ev_timer_stop(worker_loop(), &tunnel->deadline);
    wire_close(tunnel);
    h2_drop_output(tunnel->h2);
    queue_clear(&tunnel->unsent);
    wire_charge(tunnel);
    tunnel->reap.run = on_reap;
    task_defer(&tunnel->reap); /* after any flush, and callers may still hold the tunnel */
}

/* Lets go of the streams. What is queued has `patience_ms` to reach the peer. */
static void begin_closing(struct tunnel *tunnel, enum reason reason, const char *cause,
                          int64_t patience_ms)
{
    if (tunnel->state >= TUNNEL_CLOSING)
        return;
    tunnel_enter(tunnel, TUNNEL_CLOSING);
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

    h2_close(tunnel->h2, reason, cause);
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
    FORMAT_INTO(cause.text, format);
    /* An alert or a GOAWAY tells the peer's operator why. For the other reasons there is none to
     * send, or nobody to hear it. */
    bool worth_telling = reason == REASON_TLS || reason == REASON_WRONG_IDENTITY ||
                         reason == REASON_REVOKED || reason == REASON_HTTP2;
    /* The flows that wait for a handshake hear of its failure only once the tunnel has closed. */
    bool is_awaited = tunnel->state == TUNNEL_HANDSHAKING && !tunnel->is_server;
    int64_t patience_ms = is_awaited ? CLOSING_POLL_MS : FAILING_MOST_MS;
    begin_closing(tunnel, reason, cause.text,
                  worth_telling && tunnel->state != TUNNEL_DIALING ? patience_ms : 0);
    if (!worth_telling)
        finish_closing(tunnel);
}

static void begin_closing_as_lost(struct tunnel *tunnel, enum reason reason, const char *cause,
                                  int64_t patience_ms)
{
    struct error text;
    uint32_t goaway_code = h2_view(tunnel->h2).peer_goaway_code;
    if (tunnel->state == TUNNEL_HANDSHAKING)
        error_set(&text, "the TLS handshake broke off: %s", cause);
    else if (goaway_code != NGHTTP2_NO_ERROR)
        error_set(&text, "tunnel lost: the peer sent GOAWAY with %s",
                  nghttp2_http2_strerror(goaway_code));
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

void tunnel_close_if_spent(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_OPEN || !h2_view(tunnel->h2).is_spent)
        return;
    h2_say_goodbye(tunnel->h2);
    begin_closing(tunnel, REASON_NONE, "retired, and its last stream has ended",
                  settings.ping_timeout_ms);
}

/* Retires the tunnel if a certificate of either end has run out. Returns whether it is retired. */
static bool check_expiry(struct tunnel *tunnel)
{
    if (h2_view(tunnel->h2).retirement != RETIREMENT_NONE)
        return true;
    if (clock_wall_ms() < tls_expiry_ms(tunnel->tls))
        return false;
    tunnel_log(tunnel, "tunnel retired: a certificate has expired");
    h2_retire(tunnel->h2);
    return true;
}

void tunnel_check_revocation(struct tunnel *tunnel)
{
    if (tunnel->state != TUNNEL_OPEN || !tls_peer_revoked(tunnel->tls))
        return;
    if (tunnel->is_server)
        h2_say_goodbye(tunnel->h2);
    tunnel_fail(tunnel, REASON_REVOKED, "the peer's certificate has been revoked");
}

/* For a settled tunnel. Any bytes from the peer prove it alive, so a busy tunnel needs no PING. */
static void arm_deadline(void *owner)
{
    struct tunnel *tunnel = owner;
    int64_t quiet_ms = worker_now_ms() - tunnel->heard_ms;
    if (tunnel->state == TUNNEL_OPEN && tunnel->group)
        worker_start_timer(&tunnel->deadline, h2_view(tunnel->h2).retirement == RETIREMENT_ANNOUNCED
                                                  ? RETIRE_GRACE_MS
                                                  : MAX(settings.ping_interval_ms - quiet_ms, 1));
}

/* A peer that has lost power sends no reset, and TCP's own timeouts take many minutes. */
static void check_pulse(struct tunnel *tunnel)
{
    int64_t now_ms = worker_now_ms();
    /* The silence is of our own making, and the peer's pings go unanswered: it hears ours. */
    if (wire_is_paused(tunnel)) {
        tunnel->heard_ms = now_ms;
        h2_ping(tunnel->h2);
    }
    if (tunnel->pinged_ms > tunnel->heard_ms &&
        now_ms - tunnel->pinged_ms >= settings.ping_timeout_ms) {
        tunnel_fail(tunnel, REASON_TIMEOUT, "tunnel lost: no answer to a ping in %lld ms",
                    (long long)settings.ping_timeout_ms);
        return;
    }
    if (now_ms - tunnel->heard_ms < settings.ping_interval_ms) {
        arm_deadline(tunnel);
    } else {
        if (tunnel->pinged_ms <= tunnel->heard_ms) {
            tunnel->pinged_ms = now_ms;
            h2_ping(tunnel->h2);
        }
        worker_start_timer(&tunnel->deadline,
                           tunnel->pinged_ms + settings.ping_timeout_ms - now_ms);
    }
    check_expiry(tunnel);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct tunnel *tunnel = CONTAINER_OF(timer, struct tunnel, deadline);
    struct h2_view session = h2_view(tunnel->h2);
    if (tunnel->state == TUNNEL_DIALING) {
        tunnel_fail(tunnel, REASON_TUNNEL_BLOCKED,
                    "connection timed out, maybe a NetworkPolicy is blocking HBONE port %u",
                    tunnel->peer.port);
    } else if (tunnel->state == TUNNEL_CLOSING) {
        if (wire_is_delivered(tunnel) || worker_now_ms() >= tunnel->closing_until_ms)
            finish_closing(tunnel);
        else
            worker_start_timer(timer, CLOSING_POLL_MS);
    } else if (!session.is_settled) {
        tunnel_fail(tunnel, REASON_TIMEOUT, "%s did not finish in %lld ms",
                    session.is_started ? "the HTTP/2 preface" : "the TLS handshake",
                    (long long)settings.handshake_timeout_ms);
    } else if (session.retirement == RETIREMENT_ANNOUNCED) {
        h2_finish_retiring(tunnel->h2);
    } else {
        check_pulse(tunnel);
    }
}

static void begin_handshake(struct tunnel *tunnel)
{
    tunnel_enter(tunnel, TUNNEL_HANDSHAKING);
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

static void announce_room(struct tunnel *tunnel)
{
    if (tunnel->handler->on_room)
        tunnel->handler->on_room(tunnel->owner, tunnel);
}

void tunnel_on_established(struct tunnel *tunnel)
{
    tunnel_enter(tunnel, TUNNEL_OPEN);
    tunnel_log(tunnel, "tunnel established");
    if (h2_start(tunnel->h2))
        announce_room(tunnel);
    else
        tunnel_fail(tunnel, REASON_OVERLOADED, "out of memory");
}

/* What the session has to say, and to ask. */

static void on_request(void *owner, struct stream *stream, const struct connect_request *request)
{
    struct tunnel *tunnel = owner;
    check_expiry(tunnel);
    tunnel->handler->on_request(tunnel->owner, tunnel, stream, request);
}

static void on_settings(void *tunnel, bool is_first)
{
    if (is_first)
        arm_deadline(tunnel);
    announce_room(tunnel);
}

static void on_violation(void *tunnel, const char *cause)
{
    tunnel_fail(tunnel, REASON_HTTP2, "HTTP/2 %s", cause);
}

static void on_idle(void *owner)
{
    struct tunnel *tunnel = owner;
    if (tunnel->handler->on_idle)
        tunnel->handler->on_idle(tunnel->owner, tunnel);
}

static const struct h2_handler session_handler = {
    .on_request = on_request,
    .on_settings = on_settings,
    .on_violation = on_violation,
    .on_output = wire_flush_soon,
    .on_idle = on_idle,
    .on_pulse = arm_deadline,
    .on_wide_credit = wire_on_wide_credit,
    .is_blocked = wire_is_blocked,
    .least_round_trip_us = wire_least_round_trip_us,
    .on_small_message = worker_count_small_message,
    .is_crowded = worker_is_crowded,
    .now_us = clock_monotonic_us,
};

struct tunnel *tunnel_new(int fd, bool is_server, struct tls_session *tls,
                          struct tunnel_group *group)
{
    static _Atomic uint64_t last_id;
    uint64_t id = ++last_id;
    struct h2_settings ours = {settings.stream_window_bytes, settings.tunnel_window_bytes,
                               settings.frame_bytes, settings.max_inbound_streams};
    struct tunnel *tunnel = tls ? malloc(sizeof *tunnel) : NULL;
    struct h2_session *h2 = tunnel ? h2_new(is_server, ours, id, &session_handler, tunnel) : NULL;
    if (!h2) {
        free(tunnel);
        tls_free(tls);
        share_close(fd);
        return NULL;
    }
    *tunnel = (struct tunnel){.is_server = is_server,
                              .id = id,
                              .handler = &no_handler,
                              .h2 = h2,
                              .tls = tls,
                              .heard_ms = worker_now_ms()};
    ev_init(&tunnel->deadline, on_deadline);
    wire_init(tunnel, fd);
    set_group(tunnel, group);
    return tunnel;
}

struct tunnel *tunnel_connect(int dialing_fd, const struct address *peer, struct tls_session *tls,
                              struct tunnel_group *group)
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
                             struct tunnel_group *group)
{
    struct tunnel *tunnel = tunnel_new(fd, true, tls, group);
    if (!tunnel)
        return NULL;
    tunnel->peer = *peer;
    begin_handshake(tunnel);
    return tunnel;
}

struct tunnel *tunnel_connect_through(struct stream *outer_stream, const struct address *peer,
                                      struct tls_session *tls, struct tunnel_group *group)
{
    struct tunnel *tunnel = tunnel_new(-1, false, tls, group);
    if (!tunnel) {
        stream_close(outer_stream, REASON_OVERLOADED);
        return NULL;
    }
    tunnel->peer = *peer;
    wire_use_outer_stream(tunnel, outer_stream);
    begin_handshake(tunnel);
    return tunnel;
}

void tunnel_set_owner(struct tunnel *tunnel, const struct tunnel_handler *handler, void *owner)
{
    tunnel->handler = handler ? handler : &no_handler;
    tunnel->owner = owner;
}

struct h2_session *tunnel_h2(const struct tunnel *tunnel)
{
    return tunnel->h2;
}

bool tunnel_has_room(struct tunnel *tunnel)
{
    struct h2_view session = h2_view(tunnel->h2);
    return tunnel->state == TUNNEL_OPEN && tunnel->group && !tunnel->is_leaving && !session.fault &&
           tunnel->output == OUTPUT_OPEN &&
           session.stream_count < MIN(session.peer_most_streams, settings.pool_max_streams) &&
           !check_expiry(tunnel);
}

void tunnel_follow_budget(struct tunnel *tunnel)
{
    enum budget_level level = budget_level(tunnel->group->account);
    h2_set_narrow(tunnel->h2, level >= BUDGET_TIGHT);
    h2_withhold_credit(tunnel->h2, level >= BUDGET_SHORT);
    if (wire_is_paused(tunnel))
        tunnel->pinged_ms = 0; /* its answer could not be read */
    wire_watch(tunnel);
}

size_t tunnel_stalled_bytes(const struct tunnel *tunnel, int64_t least_ms)
{
    return tunnel->is_blocked && worker_now_ms() - tunnel->sent_ms >= least_ms ? tunnel->charged
                                                                               : 0;
}

struct tunnel_view tunnel_view(const struct tunnel *tunnel)
{
    struct h2_view session = h2_view(tunnel->h2);
    return (struct tunnel_view){
        .id = tunnel->id,
        .is_server = tunnel->is_server,
        .is_inner = tunnel->is_inner,
        .is_retired = session.retirement != RETIREMENT_NONE || tunnel->state >= TUNNEL_CLOSING,
        .tls = session.is_started || tunnel->state == TUNNEL_OPEN ? tunnel->tls : NULL,
        .fd = tunnel->socket.fd,
        .peer = tunnel->peer,
        .local = tunnel->local,
    };
}

uint32_t tunnel_new_streams(const struct tunnel *tunnel)
{
    return h2_view(tunnel->h2).opened_streams - tunnel->counted_streams;
}

void tunnel_restart_count(struct tunnel *tunnel)
{
    tunnel->counted_streams = h2_view(tunnel->h2).opened_streams;
}

struct tunnel *tunnel_next(const struct tunnel *tunnel, const struct tunnel_group *group)
{
    return tunnel ? LIST_NEXT(tunnel, listed) : LIST_FIRST(&group->members);
}

void tunnel_hold(struct tunnel *tunnel)
{
    set_group(tunnel, NULL);
    ev_timer_stop(worker_loop(), &tunnel->deadline);
    wire_watch(tunnel);
}

void tunnel_leave_worker(struct tunnel *tunnel)
{
    assert(!tunnel->group && !tunnel->is_flush_deferred);
    ev_timer_stop(worker_loop(), &tunnel->next_turn);
    worker_release_io(&tunnel->socket);
    pool_release(tunnel);
}

void tunnel_resume(struct tunnel *tunnel, struct tunnel_group *group)
{
    assert(!tunnel->group);
    set_group(tunnel, group);
    tunnel->is_leaving = false;
    tunnel->heard_ms = tunnel->sent_ms = worker_now_ms();
    worker_start_timer(&tunnel->deadline, CLOSING_POLL_MS); /* in case it is closing */
    arm_deadline(tunnel);
    wire_watch(tunnel);
    wire_flush_soon(tunnel);
}

void tunnel_forget(struct tunnel *tunnel)
{
    assert(!tunnel->group);
    tunnel->reason = REASON_STOPPED;
    h2_forget(tunnel->h2);
    worker_unregister(tunnel->socket.fd);
    finish_closing(tunnel);
}
