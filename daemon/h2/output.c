/* Control frames wait in a queue, and DATA is pulled from the streams only as output is taken. */
#include "h2/internal.h"
#include "log/log.h"

enum {
    /* A peer that provokes answers and reads none. Honest queues stay far below this. */
    MOST_QUEUED_FRAME_BYTES = 1024 * 1024,
};

void frame_log(const struct h2_session *session, const char *direction, struct frame_header header)
{
    if (session->state != H2_REBUILDING)
        LOG_FIELDS(LOG_TRACE, LOG_FRAME, "frame", LOG_NUMBER("tunnel", session->id),
                   LOG_BARE("direction", direction), LOG_NUMBER("stream", header.stream_id),
                   LOG_NUMBER("length", header.length),
                   LOG_BARE("type", frame_type_name(header.type)),
                   LOG_NUMBER("flags", header.flags));
}

void output_bytes(struct h2_session *session, const void *bytes, size_t length)
{
    if (session->state == H2_REBUILDING || session->fault)
        return;
    if (session->frames.length > MOST_QUEUED_FRAME_BYTES)
        session->fault = "the peer does not read our answers";
    else if (!queue_append_shared(&session->frames, bytes, length))
        session->fault = "out of memory";
    session->handler->on_output(session->owner);
}

void output_frame(struct h2_session *session, struct frame_header header, const void *body)
{
    uint8_t header_bytes[FRAME_HEADER_BYTES];
    frame_header_write(header_bytes, header);
    frame_log(session, "out", header);
    output_bytes(session, header_bytes, sizeof header_bytes);
    output_bytes(session, body, header.length);
}

void output_settings(struct h2_session *session, const nghttp2_settings_entry *entries,
                     size_t count)
{
    uint8_t body[64];
    ssize_t length = nghttp2_pack_settings_payload(body, sizeof body, entries, count);
    if (length < 0)
        output_submitted(session, (int)length);
    else
        output_frame(session, (struct frame_header){length, NGHTTP2_SETTINGS, 0, 0}, body);
}

bool output_submitted(struct h2_session *session, int result)
{
    const uint8_t *bytes = NULL;
    ssize_t length = result;
    /* nghttp2 gives one frame at a time. */
    while (length >= 0 && (length = nghttp2_session_mem_send(session->engine, &bytes)) > 0) {
        if (log_enabled(LOG_TRACE, LOG_FRAME))
            frame_log(session, "out", frame_header_read(bytes));
        output_bytes(session, bytes, (size_t)length);
    }
    if (length < 0 && !session->fault) {
        session->fault = nghttp2_strerror((int)length);
        session->handler->on_output(session->owner);
    }
    return !session->fault;
}

static nghttp2_nv *add_header(nghttp2_nv *next, const char *name, const char *value)
{
    if (value)
        *next++ = (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                               NGHTTP2_NV_FLAG_NO_COPY_NAME};
    return next;
}

int32_t output_request(struct h2_session *session, const struct connect_request *request)
{
    nghttp2_nv headers[6];
    nghttp2_nv *end = add_header(headers, ":method", "CONNECT");
    end = add_header(end, ":authority", request->authority);
    end = add_header(end, "baggage", request->baggage);
    end = add_header(end, "forwarded", request->forwarded);
    end = add_header(end, "traceparent", request->traceparent);
    end = add_header(end, "x-forwarded-network", request->network);
    int32_t id = nghttp2_submit_headers(session->engine, NGHTTP2_FLAG_NONE, -1, NULL, headers,
                                        (size_t)(end - headers), NULL);
    if (!output_submitted(session, id))
        return -1;
    session->highest_stream_id = id;
    return id;
}

void output_response(struct h2_session *session, int32_t stream_id, unsigned status,
                     const char *baggage)
{
    const char digits[] = {(char)('0' + status / 100), (char)('0' + status / 10 % 10),
                           (char)('0' + status % 10), '\0'};
    nghttp2_nv headers[2];
    nghttp2_nv *end = add_header(add_header(headers, ":status", digits), "baggage", baggage);
    uint8_t flags = status == 200 ? NGHTTP2_FLAG_NONE : NGHTTP2_FLAG_END_STREAM;
    output_submitted(session, nghttp2_submit_headers(session->engine, flags, stream_id, NULL,
                                                     headers, (size_t)(end - headers), NULL));
}

static ssize_t give_end(UNUSED nghttp2_session *session, UNUSED int32_t stream_id,
                        UNUSED uint8_t *out, UNUSED size_t room, uint32_t *flags,
                        UNUSED nghttp2_data_source *source, UNUSED void *user_data)
{
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    return 0;
}

void output_end(struct h2_session *session, int32_t stream_id)
{
    /* nghttp2 sees no WINDOW_UPDATE, and would hold even an empty frame back for want of one. */
    if (nghttp2_session_get_stream_remote_window_size(session->engine, stream_id) == 0)
        engine_give_frame(session, (struct frame_header){4, NGHTTP2_WINDOW_UPDATE, 0, stream_id},
                          (const uint8_t[]){0, 0, 0, 1}, 4);
    output_submitted(session,
                     nghttp2_submit_data(session->engine, NGHTTP2_FLAG_END_STREAM, stream_id,
                                         &(nghttp2_data_provider){.read_callback = give_end}));
}

void output_reset(struct h2_session *session, int32_t stream_id, uint32_t code)
{
    output_submitted(
        session, nghttp2_submit_rst_stream(session->engine, NGHTTP2_FLAG_NONE, stream_id, code));
}

void output_goaway(struct h2_session *session, uint32_t code)
{
    /* A later GOAWAY must not name a higher stream. */
    if (!session->goaway_sent)
        session->goaway_stream_id = session->is_server ? session->highest_stream_id : 0;
    session->goaway_sent = true;
    output_submitted(session, nghttp2_submit_goaway(session->engine, NGHTTP2_FLAG_NONE,
                                                    session->goaway_stream_id, code, NULL, 0));
}

size_t h2_take_output(struct h2_session *session, uint8_t *out, size_t space)
{
    size_t length = queue_take(&session->frames, out, space);
    length += data_fill(session, out + length, space - length);
    /* END_STREAM and resets that the pulls have just caused. */
    return length + queue_take(&session->frames, out + length, space - length);
}

void h2_drop_output(struct h2_session *session)
{
    queue_clear(&session->frames);
}

size_t h2_queued_bytes(const struct h2_session *session)
{
    return queue_footprint(&session->frames);
}
