/* Receive windows. The connection's credit is returned on receipt, so stalled streams cannot starve
 * a tunnel. A stream's is returned as its bytes leave, and its window follows the rate at which
 * they do: memory goes to flows that use it. */
#include "h2/internal.h"

enum {
    /* Kernel buffers swallow this many first windows even if the application never reads. */
    ROUNDS_BEFORE_GROWTH = 3,
    /* Scheduling delays that a round trip measured at a quiet time does not show. */
    ROUND_SLACK_US = 3000,
    /* A small message waits behind all that a wide window lets in, in its tunnel or for a core. So
     * beside one there is less. */
    SHARED_SLACK_US = 150,
    /* That can halve bulk's speed, so a rare message must not hold it down for long. */
    SHARING_LASTS_US = 20000,
    SMALL_MESSAGE_BYTES = 4096,
    /* From here on a link holds more than a reader's socket ever asks for. */
    LONG_ROUND_TRIP_US = 5000,
    MOST_EXTRA_PROBES = 8,
};

void credit_send(struct h2_session *session, int32_t stream_id, uint32_t increment)
{
    uint32_t body = htobe32(increment);
    output_frame(session, (struct frame_header){sizeof body, NGHTTP2_WINDOW_UPDATE, 0, stream_id},
                 &body);
}

void credit_session(struct h2_session *session, uint32_t received)
{
    session->owed += received;
    /* The connection's credit is also the lever by which a peer is made to wait. */
    if (session->owed < session->ours.tunnel_window / 4 || !headroom_adjust(session) ||
        session->withholds)
        return;
    credit_send(session, 0, session->owed);
    session->owed = 0;
}

void h2_withhold_credit(struct h2_session *session, bool withhold)
{
    session->withholds = withhold;
    if (session->state == H2_OPEN)
        credit_session(session, 0);
}

/* A probe's time includes the peer's work, such as the end of its handshake, and on a short link
 * that is most of it. Only the probe can tell a long link that a TCP proxy hides. */
void credit_note_round_trip(struct h2_session *session, int64_t probe_us)
{
    session->round_trip_us = (uint32_t)MIN(probe_us, INT32_MAX);
    uint32_t least_us = session->handler->least_round_trip_us(session->owner);
    session->doubts_round_trip = probe_us >= LONG_ROUND_TRIP_US && least_us < LONG_ROUND_TRIP_US;
    if (probe_us < LONG_ROUND_TRIP_US)
        session->round_trip_us = MIN(session->round_trip_us, least_us);
}

/* A slow probe on a short link more often means that the peer was busy. */
static void settle_doubt(struct h2_session *session)
{
    if (!session->doubts_round_trip || session->probe_sent_us != 0 ||
        session->extra_probes == MOST_EXTRA_PROBES || session->retirement != RETIREMENT_NONE)
        return;
    session->extra_probes++;
    h2_ping(session);
}

/* A round is one window of bytes. If it took about a round trip, the window was the limit. */
static void end_round(struct stream *stream)
{
    struct h2_session *session = stream->session;
    int64_t now_us = session->handler->now_us();
    if (session->light_stream_id != 0 && session->light_stream_id != stream->id)
        session->shared_until_us = now_us + SHARING_LASTS_US;
    session->light_stream_id = 0;
    bool is_shared = now_us < session->shared_until_us || session->handler->is_crowded();
    uint64_t quick_us =
        2 * (uint64_t)session->round_trip_us + (is_shared ? SHARED_SLACK_US : ROUND_SLACK_US);
    uint32_t took_us = (uint32_t)now_us - stream->round_start_us;
    bool quick = took_us < quick_us;
    bool tight = session->wants_narrow || (is_shared && took_us > 2 * quick_us);
    stream->round_start_us = (uint32_t)now_us;
    stream->round_bytes = 0;
    stream->is_bulk = took_us < SHARING_LASTS_US;
    settle_doubt(session);
    if (stream->rounds < ROUNDS_BEFORE_GROWTH)
        stream->rounds++;
    else if (!tight && quick && stream->unconsumed < stream->window / 2)
        stream->window = MIN(2 * stream->window, session->wide_window);
    else if (tight || (!quick && stream->unconsumed > stream->window / 2))
        stream->window = MAX(stream->window / 2, MIN(session->wide_window, STREAM_FIRST_WINDOW));
}

/* What a peer whose sender is still open may have under way. */
static uint32_t open_window(const struct stream *stream)
{
    const struct h2_session *session = stream->session;
    if (session->wants_narrow)
        return MIN(stream->window, STREAM_NARROW_WINDOW);
    return session->peer_open_window ? stream->window
                                     : MAX(stream->window, session->ours.stream_window);
}

/* All credit may be used after the reader has stalled. So on a short link a window that has grown
 * is given only as far as the reader's own socket has promised room. */
static uint32_t covered_part(const struct stream *stream, uint32_t window)
{
    const struct h2_session *session = stream->session;
    if (window <= STREAM_FIRST_WINDOW || session->peer_open_window == 0 ||
        session->round_trip_us >= LONG_ROUND_TRIP_US || !stream->handler ||
        !stream->handler->sure_room)
        return window;
    size_t room = stream->handler->sure_room(stream->owner);
    return STREAM_FIRST_WINDOW + (uint32_t)MIN(room, window - STREAM_FIRST_WINDOW);
}

/* The part of the open window that the peer may still use, or that the owner holds. */
static int64_t given_part(const struct stream *stream)
{
    uint32_t spared = stream->session->peer_open_window ? headroom_offered(stream->session) : 0;
    return (int64_t)stream->unconsumed + stream->credit - spared;
}

static void give_if_over(struct stream *stream, int64_t due, uint32_t least)
{
    if (due <= least)
        return;
    stream->credit = (int32_t)(stream->credit + due);
    credit_send(stream->session, stream->id, (uint32_t)due);
}

void credit_stream(struct stream *stream, uint32_t consumed)
{
    /* Bulk has small pieces too, and two flows of it must not keep each other narrow. */
    if (consumed > 0 && consumed <= SMALL_MESSAGE_BYTES && stream->window <= STREAM_FIRST_WINDOW &&
        !stream->is_bulk) {
        stream->session->light_stream_id = stream->id;
        stream->session->handler->on_small_message();
    }
    stream->round_bytes += consumed;
    if (stream->round_bytes >= stream->window)
        end_round(stream);
    uint32_t window = open_window(stream);
    int64_t given = given_part(stream);
    /* Fewer and larger updates: each one costs both ends a wake-up. */
    if (window - given <= window / 4)
        return;
    window = covered_part(stream, window);
    give_if_over(stream, window - given, window / 4);
}

/* Beside DATA an update costs no packet, so a dialogue's goes before it would have to go alone. A
 * window that has grown is bulk's, and would need a look at the reader's socket. */
void credit_beside_data(struct stream *stream)
{
    uint32_t window = open_window(stream);
    if (window <= STREAM_FIRST_WINDOW && !stream->received_end)
        give_if_over(stream, window - given_part(stream), window / 8);
}

void credit_all_streams(struct h2_session *session, int32_t change)
{
    struct stream *stream = NULL;
    TAILQ_FOREACH (stream, &session->streams, listed) {
        stream->credit += change;
        if (!stream->received_end)
            credit_stream(stream, 0); /* an idle stream may be left with no credit at all */
    }
}

struct h2_windows h2_windows(const struct h2_session *session)
{
    struct h2_windows windows = {.receive = session->ours.tunnel_window - session->owed};
    const struct stream *stream = NULL;
    TAILQ_FOREACH (stream, &session->streams, listed) {
        windows.largest_stream = MAX(windows.largest_stream, open_window(stream));
        windows.blocked_streams += stream_send_room(stream) == 0 && !stream->sent_end;
    }
    return windows;
}
