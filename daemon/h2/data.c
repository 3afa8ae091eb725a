/* DATA frames in both directions, and the windows that the peer gives for ours. */
#include "h2/internal.h"

enum {
    PULL_MOST_FRAMES = 16,
    /* Less room than this is left for the next turn, rather than spent on a small read. */
    FILL_LEAST_BYTES = 4096,
    UPDATES_PER_FRAME = 2,
    LEAST_HONEST_UPDATE_BYTES = 1024,
};

void data_on_begin(struct h2_session *session)
{
    struct frame_header frame = session->framer.frame;
    if (!stream_was_opened(session, frame.stream_id)) {
        session_violation(session, NGHTTP2_PROTOCOL_ERROR,
                          "DATA on a stream that was never opened");
        return;
    }
    if (frame.length == 0 && !(frame.flags & NGHTTP2_FLAG_END_STREAM) && !flood_tolerate(session))
        return;
    /* Also for a stream that we have closed: the peer has spent the connection's credit on it. */
    credit_session(session, frame.length);
    struct stream *stream = h2_find_stream(session, frame.stream_id);
    if (!stream || !stream->handler)
        return;
    /* Until it has read our SETTINGS, a peer counts on the window before them. */
    int64_t before = MAX(NGHTTP2_INITIAL_WINDOW_SIZE, session->earlier_stream_window);
    int64_t leeway = MAX(0, before - session->ours.stream_window);
    if (stream->received_end)
        stream_reject(stream, NGHTTP2_STREAM_CLOSED, "the peer sent DATA after END_STREAM");
    else if (!session->is_server && !stream->answered)
        stream_reject(stream, NGHTTP2_PROTOCOL_ERROR, "the peer sent DATA before its response");
    else if (frame.length > 0 && frame.length > stream->credit + leeway)
        stream_reject(stream, NGHTTP2_FLOW_CONTROL_ERROR, "the peer sent more than its window");
}

void data_on_bytes(struct h2_session *session, struct payload *payload, uint8_t *bytes,
                   size_t length)
{
    struct stream *stream = h2_find_stream(session, session->framer.frame.stream_id);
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

void data_deliver(struct payload *payload)
{
    struct stream *stream = payload->stream;
    payload->stream = NULL;
    if (stream && stream->session && stream->handler)
        stream->handler->on_data(stream->owner, payload->bytes, payload->length);
}

void data_on_end(struct h2_session *session)
{
    struct frame_header frame = session->framer.frame;
    if (frame.flags == NGHTTP2_FLAG_NONE)
        return;
    struct stream *stream = h2_find_stream(session, frame.stream_id);
    /* nghttp2 keeps the stream's state, so it must see the end. Padding uses up window like
     * payload, and no owner will consume it. */
    if (stream && frame.flags & NGHTTP2_FLAG_END_STREAM) {
        receive_frame(session,
                      (struct frame_header){0, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, stream->id},
                      NULL, 0);
    } else if (stream && frame.flags & NGHTTP2_FLAG_PADDED) {
        if (frame.length == 1U + session->framer.padding && !flood_tolerate(session))
            return;
        stream->credit -= 1 + session->framer.padding;
        credit_stream(stream, 0);
    }
}

/* False if the window would overflow, which is the peer's fault (RFC 9113, 6.9.1). */
static bool widen(int32_t *window, int64_t increment)
{
    int64_t sum = *window + increment;
    if (sum > NGHTTP2_MAX_WINDOW_SIZE || sum < INT32_MIN)
        return false;
    *window = (int32_t)sum;
    return true;
}

void data_on_window_update(struct h2_session *session, int32_t stream_id, uint32_t increment)
{
    uint32_t code = increment == 0 ? NGHTTP2_PROTOCOL_ERROR : NGHTTP2_FLOW_CONTROL_ERROR;
    if (stream_id == 0) {
        if (increment == 0 || !widen(&session->send_window, increment))
            session_violation(session, code, "an impossible WINDOW_UPDATE");
        else if (data_can_send(session))
            session->handler->on_output(session->owner);
        return;
    }
    if (increment > STREAM_FIRST_WINDOW)
        session->handler->on_wide_credit(session->owner, session->round_trip_us);
    struct stream *stream = h2_find_stream(session, stream_id);
    if (!stream_was_opened(session, stream_id))
        session_violation(session, NGHTTP2_PROTOCOL_ERROR, "credit for a stream never opened");
    else if (stream && (increment == 0 || !widen(&stream->send_window, increment)))
        stream_reject(stream, code, "the peer sent an impossible WINDOW_UPDATE");
    else if (stream)
        stream_requeue(stream);
}

void data_on_initial_window(struct h2_session *session, uint32_t window)
{
    int64_t change = (int64_t)window - session->theirs.stream_window;
    session->theirs.stream_window = window;
    struct stream *stream = NULL;
    TAILQ_FOREACH (stream, &session->streams, listed) {
        if (!widen(&stream->send_window, change)) {
            session_violation(session, NGHTTP2_FLOW_CONTROL_ERROR, "SETTINGS overflow a window");
            return;
        }
        stream_requeue(stream);
    }
}

bool data_can_send(const struct h2_session *session)
{
    return !TAILQ_EMPTY(&session->ready) && session->send_window > 0;
}

/* A peer may answer each frame with an update for the stream and one for the connection, and return
 * the credit for a long frame in steps. */
static int32_t window_updates_earned(uint32_t frame_bytes)
{
    return UPDATES_PER_FRAME + (int32_t)(frame_bytes / LEAST_HONEST_UPDATE_BYTES);
}

/* One pull fills as many frames as fit, so a peer's small frame limit costs no more reads. */
static size_t pull_frames(struct h2_session *session, struct stream *stream, uint8_t *out,
                          size_t space)
{
    struct iovec vectors[PULL_MOST_FRAMES];
    int count = 0;
    size_t credit = MIN(stream_send_room(stream), (uint32_t)session->send_window);
    size_t room = 0;
    for (size_t used = 0;
         count < PULL_MOST_FRAMES && room < credit && space - used > FRAME_HEADER_BYTES; count++) {
        used += FRAME_HEADER_BYTES;
        size_t length = MIN(MIN(credit - room, space - used), session->theirs.frame_bytes);
        vectors[count] = (struct iovec){out + used, length};
        used += length;
        room += length;
    }

    size_t pulled = stream->handler->pull(stream->owner, vectors, count, room);
    assert(pulled <= room);
    session->send_window -= (int32_t)pulled;
    stream->send_window -= (int32_t)pulled;
    if (stream->session) { /* to the back of the queue, if there may be more */
        stream->has_bytes = false;
        stream_requeue(stream);
        stream->has_bytes = pulled == room && !stream->sent_end;
        stream_requeue(stream);
        if (pulled > 0)
            credit_beside_data(stream);
    }

    size_t written = 0;
    for (int i = 0; i < count && pulled > 0; i++) {
        struct frame_header header = {MIN(pulled, vectors[i].iov_len), NGHTTP2_DATA, 0, stream->id};
        frame_header_write(out + written, header);
        frame_log(session, "out", header);
        flood_forgive(session, window_updates_earned(header.length));
        written += FRAME_HEADER_BYTES + header.length;
        pulled -= header.length;
    }
    return written;
}

size_t data_fill(struct h2_session *session, uint8_t *out, size_t space)
{
    size_t used = 0;
    while (data_can_send(session) && space - used >= FILL_LEAST_BYTES)
        used += pull_frames(session, TAILQ_FIRST(&session->ready), out + used, space - used);
    return used;
}
