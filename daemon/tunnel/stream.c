#include "tunnel/internal.h"

#include <stdlib.h>

enum {
    PULL_MOST_FRAMES = 16,
    /* Less room than this is left for the next turn, rather than spent on a small read. */
    FILL_LEAST_BYTES = 4096,
    /* Envoy ends a tunnel after 1,000 resets and 33 more a second. */
    SENT_RESETS_MOST = 700,
    SENT_RESETS_PER_SECOND = 20,
};

struct stream *stream_new(struct tunnel *tunnel, int32_t id)
{
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    if (nghttp2_session_set_stream_user_data(tunnel->session, id, stream) != 0) {
        free(stream);
        return NULL;
    }
    stream->tunnel = tunnel;
    stream->id = id;
    stream->send_window = (int32_t)tunnel->peer_stream_window;
    stream->window = tunnel->terms.stream_window - headroom_offered(tunnel);
    stream->credit = (int32_t)tunnel->terms.stream_window;
    TAILQ_INSERT_TAIL(&tunnel->streams, stream, listed);
    tunnel->stream_count++;
    return stream;
}

struct stream *stream_find(const struct tunnel *tunnel, int32_t id)
{
    return nghttp2_session_get_stream_user_data(tunnel->session, id);
}

uint32_t stream_send_room(const struct stream *stream)
{
    return (uint32_t)MAX(0, (int64_t)stream->send_window - headroom_spared(stream));
}

/* Keeps the stream in the ready queue exactly while it has bytes and may send them. */
static void requeue(struct stream *stream)
{
    struct tunnel *tunnel = stream->tunnel;
    bool ready = stream->has_bytes && stream->answered && stream_send_room(stream) > 0;
    if (ready && !stream->is_queued) {
        TAILQ_INSERT_TAIL(&tunnel->ready, stream, queued);
        wire_flush_soon(tunnel);
    } else if (!ready && stream->is_queued) {
        TAILQ_REMOVE(&tunnel->ready, stream, queued);
    }
    stream->is_queued = ready;
}

void stream_detach(struct stream *stream)
{
    struct tunnel *tunnel = stream->tunnel;
    stream->has_bytes = false;
    requeue(stream);
    TAILQ_REMOVE(&tunnel->streams, stream, listed);
    tunnel->stream_count--;
    nghttp2_session_set_stream_user_data(tunnel->session, stream->id, NULL);
    stream->tunnel = NULL;
}

void stream_on_reset(struct stream *stream, enum reason reason, const char *cause)
{
    struct tunnel *tunnel = stream->tunnel;
    stream_detach(stream);
    tunnel_on_stream_gone(tunnel);
    if (stream->handler)
        stream->handler->on_reset(stream->owner, reason, cause);
}

void stream_on_end(struct stream *stream)
{
    struct tunnel *tunnel = stream->tunnel;
    stream->received_end = true;
    if (stream->sent_end) {
        stream_detach(stream);
        tunnel_on_stream_gone(tunnel);
    }
    if (stream->handler)
        stream->handler->on_end(stream->owner);
}

void stream_reject(struct stream *stream, uint32_t code, const char *cause)
{
    struct tunnel *tunnel = stream->tunnel;
    nghttp2_session_set_stream_user_data(tunnel->session, stream->id, NULL);
    session_send_reset(tunnel, stream->id, code);
    tunnel->idle_frames.used++; /* takes back what its request earned */
    stream_on_reset(stream, REASON_HTTP2, cause);
    session_tolerate(tunnel);
}

bool stream_was_opened(const struct tunnel *tunnel, int32_t id)
{
    return id % 2 == 1 && id <= tunnel->highest_stream_id;
}

void streams_on_data_begin(struct tunnel *tunnel)
{
    struct frame_header frame = tunnel->framer.frame;
    if (!stream_was_opened(tunnel, frame.stream_id)) {
        session_violation(tunnel, NGHTTP2_PROTOCOL_ERROR, "DATA on a stream that was never opened");
        return;
    }
    if (frame.length == 0 && !(frame.flags & NGHTTP2_FLAG_END_STREAM) && !session_tolerate(tunnel))
        return;
    credit_tunnel(tunnel, frame.length);
    struct stream *stream = stream_find(tunnel, frame.stream_id);
    if (!stream || !stream->handler)
        return;
    /* Until it has read our SETTINGS, a peer counts on the window before them. */
    int64_t before = MAX(NGHTTP2_INITIAL_WINDOW_SIZE, tunnel->earlier_stream_window);
    int64_t leeway = MAX(0, before - tunnel->terms.stream_window);
    if (stream->received_end)
        stream_reject(stream, NGHTTP2_STREAM_CLOSED, "the peer sent DATA after END_STREAM");
    else if (!tunnel->is_server && !stream->answered)
        stream_reject(stream, NGHTTP2_PROTOCOL_ERROR, "the peer sent DATA before its response");
    else if (frame.length > 0 && frame.length > stream->credit + leeway)
        stream_reject(stream, NGHTTP2_FLOW_CONTROL_ERROR, "the peer sent more than its window");
}

void streams_on_data(struct tunnel *tunnel, struct payload *payload, uint8_t *bytes, size_t length)
{
    struct stream *stream = stream_find(tunnel, tunnel->framer.frame.stream_id);
    if (!stream || !stream->handler)
        return;
    stream->credit -= (int32_t)length;
    stream->unconsumed += length;
    /* A frame header lies between the two parts. Moving the shorter costs less than a write. */
    if (!payload->stream)
        *payload = (struct payload){stream, bytes, 0};
    else if (length <= payload->length)
        memmove(payload->bytes + payload->length, bytes, length);
    else
        payload->bytes = memmove(bytes - payload->length, payload->bytes, payload->length);
    payload->length += length;
}

void streams_deliver(struct payload *payload)
{
    struct stream *stream = payload->stream;
    payload->stream = NULL;
    if (stream && stream->tunnel && stream->handler)
        stream->handler->on_data(stream->owner, payload->bytes, payload->length);
}

void streams_on_data_end(struct tunnel *tunnel)
{
    struct frame_header frame = tunnel->framer.frame;
    if (frame.flags == NGHTTP2_FLAG_NONE)
        return;
    struct stream *stream = stream_find(tunnel, frame.stream_id);
    if (stream && frame.flags & NGHTTP2_FLAG_END_STREAM) {
        session_feed(tunnel,
                     (struct frame_header){0, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, stream->id},
                     NULL, 0);
    } else if (stream && frame.flags & NGHTTP2_FLAG_PADDED) {
        if (frame.length == 1U + tunnel->framer.padding && !session_tolerate(tunnel))
            return;
        stream->credit -= 1 + tunnel->framer.padding;
        credit_stream(stream, 0);
    }
}

static bool widen(int32_t *window, int64_t increment)
{
    int64_t sum = *window + increment;
    if (sum > NGHTTP2_MAX_WINDOW_SIZE || sum < INT32_MIN)
        return false;
    *window = (int32_t)sum;
    return true;
}

void streams_on_window_update(struct tunnel *tunnel, int32_t stream_id, uint32_t increment)
{
    uint32_t code = increment == 0 ? NGHTTP2_PROTOCOL_ERROR : NGHTTP2_FLOW_CONTROL_ERROR;
    if (stream_id == 0) {
        if (increment == 0 || !widen(&tunnel->send_window, increment))
            session_violation(tunnel, code, "an impossible WINDOW_UPDATE");
        else if (streams_can_send(tunnel))
            wire_flush_soon(tunnel);
        return;
    }
    /* A paced link never makes up for the moments in which a short kernel queue ran dry. */
    if (increment > STREAM_FIRST_WINDOW && tunnel->round_trip_us >= LONG_LINK_US &&
        tunnel->socket.fd >= 0)
        socket_fit_unsent(tunnel->socket.fd);
    struct stream *stream = stream_find(tunnel, stream_id);
    if (!stream_was_opened(tunnel, stream_id))
        session_violation(tunnel, NGHTTP2_PROTOCOL_ERROR, "credit for a stream never opened");
    else if (stream && (increment == 0 || !widen(&stream->send_window, increment)))
        stream_reject(stream, code, "the peer sent an impossible WINDOW_UPDATE");
    else if (stream)
        requeue(stream);
}

void streams_on_initial_window(struct tunnel *tunnel, uint32_t window)
{
    int64_t change = (int64_t)window - tunnel->peer_stream_window;
    tunnel->peer_stream_window = window;
    struct stream *stream = NULL;
    TAILQ_FOREACH (stream, &tunnel->streams, listed) {
        if (!widen(&stream->send_window, change)) {
            session_violation(tunnel, NGHTTP2_FLOW_CONTROL_ERROR, "SETTINGS overflow a window");
            return;
        }
        requeue(stream);
    }
}

bool streams_can_send(const struct tunnel *tunnel)
{
    return !TAILQ_EMPTY(&tunnel->ready) && tunnel->send_window > 0;
}

/* One pull fills as many frames as fit, so a peer's small frame limit costs no more reads. */
static size_t pull_frames(struct tunnel *tunnel, struct stream *stream, uint8_t *out, size_t space)
{
    struct iovec vectors[PULL_MOST_FRAMES];
    int count = 0;
    size_t credit = MIN(stream_send_room(stream), (uint32_t)tunnel->send_window);
    size_t room = 0;
    for (size_t used = 0;
         count < PULL_MOST_FRAMES && room < credit && space - used > FRAME_HEADER_BYTES; count++) {
        used += FRAME_HEADER_BYTES;
        size_t length = MIN(MIN(credit - room, space - used), tunnel->peer_frame_bytes);
        vectors[count] = (struct iovec){out + used, length};
        used += length;
        room += length;
    }

    size_t pulled = stream->handler->pull(stream->owner, vectors, count, room);
    tunnel->send_window -= (int32_t)pulled;
    stream->send_window -= (int32_t)pulled;
    if (stream->tunnel) { /* to the back of the queue, if there may be more */
        stream->has_bytes = false;
        requeue(stream);
        stream->has_bytes = pulled == room && !stream->sent_end;
        requeue(stream);
    }

    size_t written = 0;
    for (int i = 0; i < count && pulled > 0; i++) {
        struct frame_header header = {MIN(pulled, vectors[i].iov_len), NGHTTP2_DATA, 0, stream->id};
        frame_header_write(out + written, header);
        session_log_frame(tunnel, "out", header);
        /* Each frame earns the peer its window updates. */
        tunnel->idle_frames.used =
            MAX(0, tunnel->idle_frames.used - 2 - (int32_t)header.length / 1024);
        written += FRAME_HEADER_BYTES + header.length;
        pulled -= header.length;
    }
    return written;
}

size_t streams_fill(struct tunnel *tunnel, uint8_t *out, size_t space)
{
    size_t used = 0;
    while (streams_can_send(tunnel) && space - used >= FILL_LEAST_BYTES)
        used += pull_frames(tunnel, TAILQ_FIRST(&tunnel->ready), out + used, space - used);
    return used;
}

void stream_set_owner(struct stream *stream, const struct stream_handler *handler, void *owner)
{
    stream->handler = handler;
    stream->owner = owner;
}

void stream_respond(struct stream *stream, unsigned status, const char *baggage)
{
    struct tunnel *tunnel = stream->tunnel;
    if (!tunnel)
        return;
    if (status == 200) {
        session_send_response(tunnel, stream->id, status, baggage);
        stream->answered = true;
        requeue(stream);
        return;
    }
    stream_detach(stream);
    session_send_response(tunnel, stream->id, status, NULL);
    if (!stream->received_end)
        session_send_reset(tunnel, stream->id, NGHTTP2_NO_ERROR);
    tunnel_on_stream_gone(tunnel);
}

bool stream_wake(struct stream *stream)
{
    const struct tunnel *tunnel = stream->tunnel;
    if (!tunnel || stream->sent_end)
        return false;
    stream->has_bytes = true;
    requeue(stream);
    return stream->is_queued && tunnel->send_window > 0 && !tunnel->blocked;
}

bool stream_uses_headroom(const struct stream *stream)
{
    return stream->uses_headroom;
}

void stream_use_headroom(struct stream *stream)
{
    stream->uses_headroom = true;
    if (stream->tunnel)
        requeue(stream);
}

void stream_consume(struct stream *stream, size_t length)
{
    stream->unconsumed -= length;
    if (stream->tunnel && !stream->received_end)
        credit_stream(stream, length);
}

void stream_finish(struct stream *stream)
{
    struct tunnel *tunnel = stream->tunnel;
    if (!tunnel || stream->sent_end)
        return;
    stream->sent_end = true;
    stream->has_bytes = false;
    requeue(stream);
    if (stream->received_end)
        stream_detach(stream);
    session_send_end(tunnel, stream->id);
    if (stream->received_end)
        tunnel_on_stream_gone(tunnel);
}

static void reset(struct stream *stream, uint32_t code)
{
    struct tunnel *tunnel = stream->tunnel;
    stream_detach(stream);
    session_send_reset(tunnel, stream->id, code);
    /* Peers ration resets. Leave enough for the streams that remain, and take no more. */
    int32_t sent = allowance_use(&tunnel->sent_resets, SENT_RESETS_PER_SECOND, worker_now_ms());
    if (!tunnel->is_server && sent + MIN(tunnel->stream_count, 250) >= SENT_RESETS_MOST)
        tunnel_retire(tunnel);
    tunnel_on_stream_gone(tunnel);
}

static void on_reap(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, reap);
    if (stream->tunnel)
        reset(stream, NGHTTP2_CANCEL);
    free(stream);
}

void stream_close(struct stream *stream, enum reason reason)
{
    if (!stream)
        return;
    stream->handler = NULL;
    /* A server follows its refusal with a reset. Waiting out this turn saves one of ours. */
    if (stream->tunnel && (stream->tunnel->is_server || stream->answered))
        reset(stream, reason == REASON_NONE ? NGHTTP2_CANCEL : NGHTTP2_CONNECT_ERROR);
    stream->reap.run = on_reap;
    worker_defer(&stream->reap);
}

struct tunnel *stream_tunnel(const struct stream *stream)
{
    return stream->tunnel;
}
