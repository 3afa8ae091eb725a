#include "base/log.h"
#include "base/reserve.h"
#include "base/settings.h"
#include "tunnel/internal.h"
#include "tunnel/notes.h"

#include <stdio.h>

enum {
    /* A peer that provokes answers and reads none. Honest queues stay far below this. */
    MOST_QUEUED_FRAME_BYTES = 1024 * 1024,
    IDLE_FRAMES_MOST = 10000,
    IDLE_FRAMES_PER_SECOND = 1000,
    /* A request that is reset before its answer has cost us a dial. */
    EARLY_RESETS_MOST = 1000,
    EARLY_RESETS_PER_SECOND = 100,
};

int32_t allowance_use(struct allowance *allowance, int32_t per_second, int64_t now_ms)
{
    int64_t refill = (now_ms - allowance->refilled_ms) * per_second / 1000;
    if (refill > 0) {
        allowance->used = (int32_t)MAX(0, allowance->used - refill);
        allowance->refilled_ms = now_ms;
    }
    return ++allowance->used;
}

void session_log_frame(const struct tunnel *tunnel, const char *direction,
                       struct frame_header header)
{
    LOG_FIELDS(LOG_TRACE, LOG_FRAME, "frame", LOG_NUMBER("tunnel", tunnel->id),
               LOG_BARE("direction", direction), LOG_NUMBER("stream", header.stream_id),
               LOG_NUMBER("length", header.length), LOG_BARE("type", frame_type_name(header.type)),
               LOG_NUMBER("flags", header.flags));
}

static void queue_bytes(struct tunnel *tunnel, const void *bytes, size_t length)
{
    if (tunnel->muted || tunnel->fault)
        return;
    if (tunnel->frames.length > MOST_QUEUED_FRAME_BYTES)
        tunnel->fault = "the peer does not read our answers";
    else if (!queue_append_shared(&tunnel->frames, bytes, length))
        tunnel->fault = "out of memory";
    wire_flush_soon(tunnel);
}

void session_queue_frame(struct tunnel *tunnel, struct frame_header header, const void *body)
{
    uint8_t header_bytes[FRAME_HEADER_BYTES];
    frame_header_write(header_bytes, header);
    if (!tunnel->muted)
        session_log_frame(tunnel, "out", header);
    queue_bytes(tunnel, header_bytes, sizeof header_bytes);
    queue_bytes(tunnel, body, header.length);
}

void session_queue_settings(struct tunnel *tunnel, const nghttp2_settings_entry *entries,
                            size_t count)
{
    uint8_t body[64];
    ssize_t length = nghttp2_pack_settings_payload(body, sizeof body, entries, count);
    if (length < 0)
        session_submitted(tunnel, (int)length);
    else
        session_queue_frame(tunnel, (struct frame_header){length, NGHTTP2_SETTINGS, 0, 0}, body);
}

bool session_submitted(struct tunnel *tunnel, int result)
{
    const uint8_t *bytes = NULL;
    ssize_t length = result;
    /* nghttp2 gives one frame at a time. */
    while (length >= 0 && (length = nghttp2_session_mem_send(tunnel->session, &bytes)) > 0) {
        if (log_enabled(LOG_TRACE, LOG_FRAME) && !tunnel->muted)
            session_log_frame(tunnel, "out", frame_header_read(bytes));
        queue_bytes(tunnel, bytes, (size_t)length);
    }
    if (length < 0 && !tunnel->fault) {
        tunnel->fault = nghttp2_strerror((int)length);
        wire_flush_soon(tunnel);
    }
    return !tunnel->fault;
}

static void *allocate(size_t size, UNUSED void *context)
{
    return reserve_malloc(size);
}

static void *allocate_zeroed(size_t count, size_t size, UNUSED void *context)
{
    return reserve_calloc(count, size);
}

static void *reallocate(void *memory, size_t size, UNUSED void *context)
{
    return reserve_realloc(memory, size);
}

static void release(void *memory, UNUSED void *context)
{
    reserve_free(memory);
}

static bool make_session(struct tunnel *tunnel)
{
    /* nghttp2 gives up the whole session when any allocation fails, even one stream's. */
    nghttp2_mem allocator = {NULL, allocate, release, allocate_zeroed, reallocate};
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    int result = NGHTTP2_ERR_NOMEM;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
        notes_set_callbacks(callbacks);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        nghttp2_option_set_no_recv_client_magic(options, 1);
        nghttp2_option_set_max_deflate_dynamic_table_size(options, 0);
        /* Aborted downloads are honest traffic. Resets before the answer are rationed below. */
        nghttp2_option_set_stream_reset_rate_limit(options, INT64_MAX, INT32_MAX);
        result = (tunnel->is_server ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
            &tunnel->session, callbacks, tunnel, options, &allocator);
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    if (result != 0)
        tunnel->session = NULL;
    return result == 0;
}

bool session_start(struct tunnel *tunnel)
{
    if (!make_session(tunnel))
        return false;
    const struct terms *terms = &tunnel->terms;
    /* With no HPACK table, headers leave no state that a successor would need. */
    const nghttp2_settings_entry entries[] = {
        {NGHTTP2_SETTINGS_HEADER_TABLE_SIZE, 0},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, terms->stream_window},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, terms->frame_bytes},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, NOTES_MOST_HEADER_BYTES},
        tunnel->is_server
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, terms->most_streams}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    /* nghttp2 is not told the last entry, since it ends the whole session for one stream past the
     * limit. So its own SETTINGS are dropped, with the client's preface, and both written here. */
    bool was_muted = tunnel->muted;
    tunnel->muted = true;
    session_submitted(tunnel, nghttp2_submit_settings(tunnel->session, NGHTTP2_FLAG_NONE, entries,
                                                      ARRAY_LENGTH(entries) - 1));
    tunnel->muted = was_muted;
    if (!tunnel->is_server)
        queue_bytes(tunnel, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN);
    session_queue_settings(tunnel, entries, ARRAY_LENGTH(entries));
    headroom_announce(tunnel);
    if (terms->tunnel_window > NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE)
        credit_send(tunnel, 0, terms->tunnel_window - NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE);
    return !tunnel->fault;
}

static nghttp2_nv *add_header(nghttp2_nv *next, const char *name, const char *value)
{
    if (value)
        *next++ = (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                               NGHTTP2_NV_FLAG_NO_COPY_NAME};
    return next;
}

int32_t session_send_request(struct tunnel *tunnel, const struct connect_request *request)
{
    nghttp2_nv headers[6];
    nghttp2_nv *end = add_header(headers, ":method", "CONNECT");
    end = add_header(end, ":authority", request->authority);
    end = add_header(end, "baggage", request->baggage);
    end = add_header(end, "forwarded", request->forwarded);
    end = add_header(end, "traceparent", request->traceparent);
    end = add_header(end, "x-forwarded-network", request->network);
    int32_t id = nghttp2_submit_headers(tunnel->session, NGHTTP2_FLAG_NONE, -1, NULL, headers,
                                        (size_t)(end - headers), NULL);
    if (!session_submitted(tunnel, id))
        return -1;
    tunnel->highest_stream_id = id;
    return id;
}

void session_send_response(struct tunnel *tunnel, int32_t stream_id, unsigned status,
                           const char *baggage)
{
    const char digits[] = {(char)('0' + status / 100), (char)('0' + status / 10 % 10),
                           (char)('0' + status % 10), '\0'};
    nghttp2_nv headers[2];
    nghttp2_nv *end = add_header(add_header(headers, ":status", digits), "baggage", baggage);
    uint8_t flags = status == 200 ? NGHTTP2_FLAG_NONE : NGHTTP2_FLAG_END_STREAM;
    session_submitted(tunnel, nghttp2_submit_headers(tunnel->session, flags, stream_id, NULL,
                                                     headers, (size_t)(end - headers), NULL));
}

static ssize_t give_end(UNUSED nghttp2_session *session, UNUSED int32_t stream_id,
                        UNUSED uint8_t *out, UNUSED size_t room, uint32_t *flags,
                        UNUSED nghttp2_data_source *source, UNUSED void *user_data)
{
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    return 0;
}

static ssize_t give_frame(struct tunnel *tunnel, struct frame_header header, const uint8_t *body,
                          size_t length)
{
    uint8_t header_bytes[FRAME_HEADER_BYTES];
    frame_header_write(header_bytes, header);
    ssize_t result = nghttp2_session_mem_recv(tunnel->session, header_bytes, sizeof header_bytes);
    return result < 0 || length == 0 ? result
                                     : nghttp2_session_mem_recv(tunnel->session, body, length);
}

void session_send_end(struct tunnel *tunnel, int32_t stream_id)
{
    /* nghttp2 sees no WINDOW_UPDATE, and would hold even an empty frame back for want of one. */
    if (nghttp2_session_get_stream_remote_window_size(tunnel->session, stream_id) == 0)
        give_frame(tunnel, (struct frame_header){4, NGHTTP2_WINDOW_UPDATE, 0, stream_id},
                   (const uint8_t[]){0, 0, 0, 1}, 4);
    session_submitted(tunnel,
                      nghttp2_submit_data(tunnel->session, NGHTTP2_FLAG_END_STREAM, stream_id,
                                          &(nghttp2_data_provider){.read_callback = give_end}));
}

void session_send_reset(struct tunnel *tunnel, int32_t stream_id, uint32_t code)
{
    session_submitted(
        tunnel, nghttp2_submit_rst_stream(tunnel->session, NGHTTP2_FLAG_NONE, stream_id, code));
}

void session_send_goaway(struct tunnel *tunnel, uint32_t code)
{
    /* A later GOAWAY must not name a higher stream. */
    if (!tunnel->goaway_sent)
        tunnel->goaway_stream_id = tunnel->is_server ? tunnel->highest_stream_id : 0;
    tunnel->goaway_sent = true;
    session_submitted(tunnel, nghttp2_submit_goaway(tunnel->session, NGHTTP2_FLAG_NONE,
                                                    tunnel->goaway_stream_id, code, NULL, 0));
}

void session_violation(struct tunnel *tunnel, uint32_t code, const char *cause)
{
    if (tunnel->state != TUNNEL_OPEN)
        return;
    /* Written by hand: nghttp2 would close streams, and their owners must hear the cause. */
    int32_t last_id = tunnel->goaway_sent ? tunnel->goaway_stream_id
                      : tunnel->is_server ? tunnel->highest_stream_id
                                          : 0;
    uint32_t body[] = {htobe32((uint32_t)last_id), htobe32(code)};
    session_queue_frame(tunnel, (struct frame_header){sizeof body, NGHTTP2_GOAWAY, 0, 0}, body);
    tunnel_fail(tunnel, REASON_HTTP2, "HTTP/2 %s: %s", nghttp2_http2_strerror(code), cause);
}

bool session_tolerate(struct tunnel *tunnel)
{
    if (allowance_use(&tunnel->idle_frames, IDLE_FRAMES_PER_SECOND, worker_now_ms()) >
        IDLE_FRAMES_MOST)
        session_violation(tunnel, NGHTTP2_ENHANCE_YOUR_CALM, "a flood of frames that do no work");
    return tunnel->state == TUNNEL_OPEN;
}

static void on_request(struct tunnel *tunnel, int32_t id, const struct notes *notes)
{
    struct stream *stream = stream_new(tunnel, id);
    if (!stream) {
        session_send_reset(tunnel, id, NGHTTP2_REFUSED_STREAM);
        return;
    }
    stream->received_end = notes->ended;
    if (!notes->is_connect) {
        stream_respond(stream, 400, NULL);
        stream_close(stream, REASON_BAD_REQUEST);
        session_tolerate(tunnel);
        return;
    }
    tunnel_check_expiry(tunnel);
    struct connect_request request = notes_request(notes);
    tunnel->handler->on_request(tunnel->owner, tunnel, stream, &request);
    if (notes->ended && stream->tunnel)
        stream_on_end(stream);
}

static void on_stream_frame(struct stream *stream, const struct notes *notes)
{
    /* nghttp2 lets any three digits through, and an owner expects no end before a response. */
    bool is_final = notes->status / 100 != 1 || notes->ended;
    if (!stream->tunnel->is_server && is_final && !stream->answered && stream->handler) {
        stream->answered = notes->status / 100 == 2;
        stream->handler->on_response(stream->owner, notes->status, notes_request(notes).baggage);
    }
    if (notes->ended && stream->tunnel)
        stream_on_end(stream);
}

static void on_settings(struct tunnel *tunnel)
{
    nghttp2_session *session = tunnel->session;
    bool first = !tunnel->settled;
    tunnel->settled = true;
    tunnel->peer_frame_bytes =
        nghttp2_session_get_remote_settings(session, NGHTTP2_SETTINGS_MAX_FRAME_SIZE);
    tunnel->peer_most_streams =
        nghttp2_session_get_remote_settings(session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    if (first)
        tunnel_arm_deadline(tunnel);
    streams_on_initial_window(
        tunnel, nghttp2_session_get_remote_settings(session, NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE));
    if (tunnel->state == TUNNEL_OPEN && tunnel->handler->on_room)
        tunnel->handler->on_room(tunnel->owner, tunnel);
}

static void on_stream_closed(struct tunnel *tunnel, struct stream *stream)
{
    uint32_t code = stream->reset_code;
    bool early = !stream->answered;
    /* A local dial is answered at once, but the answer leaves only after the present read. */
    bool unseen = early || stream->id > tunnel->earlier_stream_id;
    enum reason reason = REASON_RESET;
    if (early && !tunnel->is_server && code == NGHTTP2_REFUSED_STREAM)
        reason = REASON_REFUSED_STREAM;
    else if (stream->received_end && (code == NGHTTP2_NO_ERROR || code == NGHTTP2_CANCEL))
        reason = REASON_NONE;
    char cause[64];
    snprintf(cause, sizeof cause, "the peer reset the stream: %s", nghttp2_http2_strerror(code));
    stream_on_reset(stream, reason, cause);
    /* GOAWAY stops the cost and spares the streams that run. */
    if (unseen && tunnel->is_server &&
        allowance_use(&tunnel->early_resets, EARLY_RESETS_PER_SECOND, worker_now_ms()) >
            EARLY_RESETS_MOST) {
        tunnel_retire(tunnel);
        tunnel_finish_retiring(tunnel);
    }
}

/* Tells the owners of the streams that nghttp2 has closed. Each may close any other stream. */
static void report_closed_streams(struct tunnel *tunnel, struct stream *likely, bool several)
{
    if (likely && likely->tunnel && likely->was_closed)
        on_stream_closed(tunnel, likely);
    struct stream *stream = several ? TAILQ_FIRST(&tunnel->streams) : NULL;
    while (stream) {
        bool closed = stream->was_closed;
        if (closed)
            on_stream_closed(tunnel, stream);
        stream = closed ? TAILQ_FIRST(&tunnel->streams) : TAILQ_NEXT(stream, listed);
    }
}

static void act_on(struct tunnel *tunnel, struct frame_header header, struct stream *stream,
                   const struct notes *notes)
{
    bool ack = header.flags & NGHTTP2_FLAG_ACK;
    if (notes->is_request) {
        on_request(tunnel, header.stream_id, notes);
    } else if (header.type == NGHTTP2_HEADERS && stream && stream->tunnel &&
               (tunnel->is_server || stream->answered)) {
        /* RFC 9113, 8.5. Its END_STREAM would pass for the application's FIN. */
        stream_reject(stream, NGHTTP2_PROTOCOL_ERROR, "the peer sent trailers");
    } else if (header.type == NGHTTP2_HEADERS || header.type == NGHTTP2_DATA) {
        if (stream && stream->tunnel)
            on_stream_frame(stream, notes);
    } else if (header.type == NGHTTP2_SETTINGS && !ack) {
        on_settings(tunnel);
    } else if (header.type == NGHTTP2_SETTINGS || (header.type == NGHTTP2_PING && ack)) {
        tunnel->terms_acknowledged |= header.type == NGHTTP2_SETTINGS;
        tunnel_on_probe_answered(tunnel, header.type == NGHTTP2_PING);
    } else if (header.type == NGHTTP2_GOAWAY) {
        tunnel->peer_goaway_code = notes->goaway_code;
        tunnel->retirement = RETIREMENT_FINAL;
        tunnel_on_stream_gone(tunnel);
    }
}

void session_feed(struct tunnel *tunnel, struct frame_header header, const uint8_t *body,
                  size_t length)
{
    struct stream *stream = header.stream_id ? stream_find(tunnel, header.stream_id) : NULL;
    struct notes notes;
    notes_clear(&notes);
    tunnel->notes = &notes;
    ssize_t result = give_frame(tunnel, header, body, length);
    if (result >= 0)
        session_submitted(tunnel, 0);
    tunnel->notes = NULL;

    if (result < 0) {
        session_violation(tunnel, NGHTTP2_PROTOCOL_ERROR, nghttp2_strerror((int)result));
    } else if (notes.violation[0]) {
        tunnel_fail(tunnel, REASON_HTTP2, "HTTP/2 %s", notes.violation);
    } else if (!tunnel->muted) {
        /* A client that waits for its answers cannot have more requests in one read than it may
         * have streams. Each costs a dial, and one read can hold thousands. */
        if (notes.is_request && (++tunnel->fresh_requests > tunnel->terms.most_streams ||
                                 tunnel->stream_count >= tunnel->terms.most_streams)) {
            session_send_reset(tunnel, header.stream_id, NGHTTP2_REFUSED_STREAM);
            notes.accepted = false;
        }
        /* A stream's last frame, a request and a response are work. The rest could be a flood. */
        bool useful = notes.accepted && (notes.is_request || (stream && stream->was_closed) ||
                                         notes.ended || notes.status >= 200);
        if (notes.accepted)
            act_on(tunnel, header, stream, &notes);
        report_closed_streams(tunnel, stream, header.type == NGHTTP2_GOAWAY);
        /* Resets that cross ours on the wire are as many as the streams that we have closed. */
        if (useful)
            tunnel->idle_frames.used = MAX(0, tunnel->idle_frames.used - 1);
        else
            session_tolerate(tunnel);
    }
}

static void on_frame_begin(struct tunnel *tunnel)
{
    struct frame_header header = frame_header_read(tunnel->framer.header_bytes);
    session_log_frame(tunnel, "in", header);
    if (!tunnel->settled && header.type != NGHTTP2_SETTINGS)
        session_violation(tunnel, NGHTTP2_PROTOCOL_ERROR, "the first frame is not SETTINGS");
    else if (header.type == NGHTTP2_DATA)
        streams_on_data_begin(tunnel);
    else if (header.type > NGHTTP2_CONTINUATION)
        session_tolerate(tunnel);
}

/* Priorities are ignored, and kept from nghttp2, which would keep a record of each. */
static void on_priority(struct tunnel *tunnel, int32_t stream_id, CBS *body)
{
    uint32_t parent = 0;
    bool is_sized = CBS_get_u32(body, &parent) && CBS_len(body) == 1;
    if (stream_id != 0 && is_sized && (int32_t)(parent & INT32_MAX) != stream_id) {
        session_tolerate(tunnel);
        return;
    }
    /* RFC 9113, 6.3. A stream that is not open cannot be reset. */
    static const char cause[] = "the peer sent a malformed PRIORITY frame";
    uint32_t code = is_sized || stream_id == 0 ? NGHTTP2_PROTOCOL_ERROR : NGHTTP2_FRAME_SIZE_ERROR;
    struct stream *stream = stream_find(tunnel, stream_id);
    if (stream)
        stream_reject(stream, code, cause);
    else if (stream_was_opened(tunnel, stream_id))
        session_tolerate(tunnel);
    else
        session_violation(tunnel, code, cause);
}

static void on_whole_frame(struct tunnel *tunnel, CBS *body)
{
    struct frame_header header = tunnel->framer.frame;
    uint32_t increment = 0;
    if (header.type == NGHTTP2_WINDOW_UPDATE) {
        if (!CBS_get_u32(body, &increment) || CBS_len(body) != 0)
            session_violation(tunnel, NGHTTP2_FRAME_SIZE_ERROR,
                              "a WINDOW_UPDATE of the wrong size");
        else if (session_tolerate(tunnel))
            streams_on_window_update(tunnel, header.stream_id, increment & INT32_MAX);
    } else if (header.type == NGHTTP2_PRIORITY) {
        on_priority(tunnel, header.stream_id, body);
    } else if (header.type == NGHTTP2_PUSH_PROMISE) {
        session_violation(tunnel, NGHTTP2_PROTOCOL_ERROR, "server push is not allowed");
    } else if (header.type == FRAME_OPEN_WINDOW) {
        headroom_on_frame(tunnel, body);
    } else if (!headroom_take_acknowledgement(tunnel, header)) {
        if (header.type == NGHTTP2_HEADERS && tunnel->is_server && header.stream_id % 2 == 1)
            tunnel->highest_stream_id = MAX(tunnel->highest_stream_id, header.stream_id);
        session_feed(tunnel, header, CBS_data(body), CBS_len(body));
    }
}

/* Whether the event only continues the payload, and so need not wait for its delivery. */
static bool continues(const struct payload *payload, const struct framer *framer,
                      enum framer_event event)
{
    if (event == FRAMER_BEGIN)
        return framer->frame.type == NGHTTP2_DATA && framer->frame.stream_id == payload->stream->id;
    return event == FRAMER_DATA || (event == FRAMER_DATA_END && framer->frame.flags == 0);
}

void session_receive(struct tunnel *tunnel, uint8_t *bytes, size_t length)
{
    CBS input;
    CBS piece;
    struct payload payload = {0};
    CBS_init(&input, bytes, length);
    tunnel->earlier_stream_id = tunnel->highest_stream_id;
    tunnel->fresh_requests = 0;
    while (tunnel->state == TUNNEL_OPEN && !tunnel->fault) {
        enum framer_event event = framer_next(&tunnel->framer, &input, &piece);
        if (payload.stream && !continues(&payload, &tunnel->framer, event))
            streams_deliver(&payload);
        switch (tunnel->state == TUNNEL_OPEN ? event : FRAMER_NEED_MORE) {
        case FRAMER_NEED_MORE:
            return;
        case FRAMER_BEGIN:
            on_frame_begin(tunnel);
            break;
        case FRAMER_DATA:
            streams_on_data(tunnel, &payload, bytes + (CBS_data(&piece) - bytes), CBS_len(&piece));
            break;
        case FRAMER_DATA_END:
            streams_on_data_end(tunnel);
            break;
        case FRAMER_WHOLE:
            on_whole_frame(tunnel, &piece);
            break;
        case FRAMER_ERROR:
            session_violation(tunnel, tunnel->framer.error_code, tunnel->framer.error);
            break;
        }
    }
}
