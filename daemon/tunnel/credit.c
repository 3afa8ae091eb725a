/* Receive windows. The connection's credit is returned on receipt, so stalled streams cannot starve
 * a tunnel. A stream's is returned as its bytes leave, and its window follows the rate at which
 * they do: memory goes to flows that use it. */
#include "base/budget.h"
#include "base/clock.h"
#include "tunnel/internal.h"

enum {
    /* Kernel buffers swallow this many first windows even if the application never reads. */
    ROUNDS_BEFORE_GROWTH = 3,
    /* Scheduling delays that a round trip measured at a quiet time does not show. */
    ROUND_SLACK_US = 3000,
};

void credit_send(struct tunnel *tunnel, int32_t stream_id, uint32_t increment)
{
    uint32_t body = htobe32(increment);
    session_queue_frame(
        tunnel, (struct frame_header){sizeof body, NGHTTP2_WINDOW_UPDATE, 0, stream_id}, &body);
}

void credit_tunnel(struct tunnel *tunnel, uint32_t received)
{
    tunnel->owed += received;
    if (tunnel->owed < tunnel->terms.tunnel_window / 4 || !headroom_adjust(tunnel) ||
        tunnel->withholds)
        return;
    credit_send(tunnel, 0, tunnel->owed);
    tunnel->owed = 0;
}

void tunnel_withhold_credit(struct tunnel *tunnel, bool withhold)
{
    tunnel->withholds = withhold;
    if (tunnel->state == TUNNEL_OPEN)
        credit_tunnel(tunnel, 0);
}

/* A round is one window of bytes. If it took about a round trip, the window was the limit. */
static void end_round(struct stream *stream)
{
    const struct tunnel *tunnel = stream->tunnel;
    uint32_t now_us = (uint32_t)clock_read_us(CLOCK_MONOTONIC);
    uint32_t took_us = now_us - stream->round_start_us;
    bool quick = took_us < 2 * (uint64_t)tunnel->round_trip_us + ROUND_SLACK_US;
    bool tight = budget_level() >= BUDGET_TIGHT;
    stream->round_start_us = now_us;
    stream->round_bytes = 0;
    if (stream->rounds < ROUNDS_BEFORE_GROWTH)
        stream->rounds++;
    else if (!tight && quick && stream->unconsumed < stream->window / 2)
        stream->window = MIN(2 * stream->window, headroom_wide_window());
    else if (tight || (!quick && stream->unconsumed > stream->window / 2))
        stream->window = MAX(stream->window / 2, MIN(headroom_wide_window(), STREAM_FIRST_WINDOW));
}

/* What a peer whose sender is still open may have under way. */
static uint32_t open_window(const struct stream *stream)
{
    const struct tunnel *tunnel = stream->tunnel;
    return tunnel->peer_open_window ? stream->window
                                    : MAX(stream->window, tunnel->terms.stream_window);
}

void credit_stream(struct stream *stream, uint32_t consumed)
{
    stream->round_bytes += consumed;
    if (stream->round_bytes >= stream->window)
        end_round(stream);
    uint32_t window = open_window(stream);
    uint32_t spared = stream->tunnel->peer_open_window ? headroom_offered(stream->tunnel) : 0;
    int64_t due = (int64_t)window + spared - stream->unconsumed - stream->credit;
    if (due <= window / 4)
        return;
    stream->credit = (int32_t)(stream->credit + due);
    credit_send(stream->tunnel, stream->id, (uint32_t)due);
}

void credit_all_streams(struct tunnel *tunnel, int32_t change)
{
    struct stream *stream = NULL;
    TAILQ_FOREACH (stream, &tunnel->streams, listed) {
        stream->credit += change;
        if (!stream->received_end)
            credit_stream(stream, 0); /* an idle stream may be left with no credit at all */
    }
}

struct tunnel_windows tunnel_windows(const struct tunnel *tunnel)
{
    struct tunnel_windows windows = {.receive = tunnel->terms.tunnel_window - tunnel->owed};
    const struct stream *stream = NULL;
    TAILQ_FOREACH (stream, &tunnel->streams, listed) {
        windows.largest_stream = MAX(windows.largest_stream, open_window(stream));
        windows.blocked_streams += stream_send_room(stream) == 0 && !stream->sent_end;
    }
    return windows;
}
