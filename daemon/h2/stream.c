#include "h2/internal.h"

struct stream *stream_new(struct h2_session *session, int32_t id)
{
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    if (nghttp2_session_set_stream_user_data(session->engine, id, stream) != 0) {
        free(stream);
        return NULL;
    }
    stream->session = session;
    stream->id = id;
    stream->send_window = (int32_t)session->theirs.stream_window;
    stream->window = session->ours.stream_window - headroom_offered(session);
    stream->credit = (int32_t)session->ours.stream_window;
    TAILQ_INSERT_TAIL(&session->streams, stream, listed);
    session->stream_count++;
    return stream;
}

struct stream *h2_find_stream(const struct h2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session->engine, id);
}

uint32_t stream_send_room(const struct stream *stream)
{
    return (uint32_t)MAX(0, (int64_t)stream->send_window - headroom_spared(stream));
}

void stream_requeue(struct stream *stream)
{
    struct h2_session *session = stream->session;
    bool ready = stream->has_bytes && stream->answered && stream_send_room(stream) > 0;
    if (ready && !stream->is_queued) {
        TAILQ_INSERT_TAIL(&session->ready, stream, queued);
        session->handler->on_output(session->owner);
    } else if (!ready && stream->is_queued) {
        TAILQ_REMOVE(&session->ready, stream, queued);
    }
    stream->is_queued = ready;
}

void stream_detach(struct stream *stream)
{
    struct h2_session *session = stream->session;
    assert(session && session->stream_count > 0);
    stream->has_bytes = false;
    stream_requeue(stream);
    TAILQ_REMOVE(&session->streams, stream, listed);
    session->stream_count--;
    nghttp2_session_set_stream_user_data(session->engine, stream->id, NULL);
    stream->session = NULL;
}

void stream_on_reset(struct stream *stream, enum reason reason, const char *cause)
{
    struct h2_session *session = stream->session;
    stream_detach(stream);
    session_on_stream_gone(session);
    if (stream->handler)
        stream->handler->on_reset(stream->owner, reason, cause);
}

void stream_on_end(struct stream *stream)
{
    struct h2_session *session = stream->session;
    stream->received_end = true;
    if (stream->sent_end) {
        stream_detach(stream);
        session_on_stream_gone(session);
    }
    if (stream->handler)
        stream->handler->on_end(stream->owner);
}

void stream_reject(struct stream *stream, uint32_t code, const char *cause)
{
    struct h2_session *session = stream->session;
    nghttp2_session_set_stream_user_data(session->engine, stream->id, NULL);
    output_reset(session, stream->id, code);
    flood_forgive(session, -1); /* takes back what its request earned */
    stream_on_reset(stream, REASON_HTTP2, cause);
    flood_tolerate(session);
}

bool stream_was_opened(const struct h2_session *session, int32_t id)
{
    return id % 2 == 1 && id <= session->highest_stream_id;
}

void stream_set_owner(struct stream *stream, const struct stream_handler *handler, void *owner)
{
    stream->handler = handler;
    stream->owner = owner;
}

void stream_respond(struct stream *stream, unsigned status, const char *baggage)
{
    struct h2_session *session = stream->session;
    if (!session)
        return;
    if (status == 200) {
        output_response(session, stream->id, status, baggage);
        stream->answered = true;
        stream_requeue(stream);
        return;
    }
    stream_detach(stream);
    output_response(session, stream->id, status, NULL);
    /* The client would otherwise keep its half open (RFC 9113, 8.1). */
    if (!stream->received_end)
        output_reset(session, stream->id, NGHTTP2_NO_ERROR);
    session_on_stream_gone(session);
}

bool stream_wake(struct stream *stream)
{
    const struct h2_session *session = stream->session;
    if (!session || stream->sent_end)
        return false;
    stream->has_bytes = true;
    stream_requeue(stream);
    return stream->is_queued && session->send_window > 0 &&
           !session->handler->is_blocked(session->owner);
}

bool stream_uses_headroom(const struct stream *stream)
{
    return stream->uses_headroom;
}

void stream_use_headroom(struct stream *stream)
{
    stream->uses_headroom = true;
    if (stream->session)
        stream_requeue(stream);
}

void stream_consume(struct stream *stream, size_t length)
{
    stream->unconsumed -= length;
    if (stream->session && !stream->received_end)
        credit_stream(stream, length);
}

void stream_finish(struct stream *stream)
{
    struct h2_session *session = stream->session;
    if (!session || stream->sent_end)
        return;
    stream->sent_end = true;
    stream->has_bytes = false;
    stream_requeue(stream);
    if (stream->received_end)
        stream_detach(stream);
    output_end(session, stream->id);
    if (stream->received_end)
        session_on_stream_gone(session);
}

static void reset(struct stream *stream, uint32_t code)
{
    struct h2_session *session = stream->session;
    stream_detach(stream);
    output_reset(session, stream->id, code);
    flood_on_reset_sent(session);
    session_on_stream_gone(session);
}

static void on_reap(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct stream, reap);
    if (stream->session)
        reset(stream, NGHTTP2_CANCEL);
    free(stream);
}

void stream_close(struct stream *stream, enum reason reason)
{
    if (!stream)
        return;
    stream->handler = NULL;
    /* A server follows its refusal with a reset. Waiting out this turn saves one of ours. */
    if (stream->session && (stream->session->is_server || stream->answered))
        reset(stream, reason == REASON_NONE ? NGHTTP2_CANCEL : NGHTTP2_CONNECT_ERROR);
    /* Freed later, since a callback that closes a stream returns into code that still holds it. */
    stream->reap.run = on_reap;
    task_defer(&stream->reap);
}

bool stream_is_open(const struct stream *stream)
{
    return stream->session != NULL;
}

void *stream_owner(const struct stream *stream, const struct stream_handler *handler)
{
    return stream->handler && (!handler || stream->handler == handler) ? stream->owner : NULL;
}
