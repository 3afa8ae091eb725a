#include "grpc/internal.h"

#include <inttypes.h>

enum {
    UNARY_MOST_BYTES = 4 * MIB,
    STREAMED_MOST_BYTES = 1024 * MIB,
    UNSENT_MOST_BYTES = 32 * MIB,
};

static const char *code_name(enum grpc_code code)
{
    static const char *const names[] = {"OK",
                                        "CANCELLED",
                                        "UNKNOWN",
                                        "INVALID_ARGUMENT",
                                        "DEADLINE_EXCEEDED",
                                        "NOT_FOUND",
                                        "ALREADY_EXISTS",
                                        "PERMISSION_DENIED",
                                        "RESOURCE_EXHAUSTED",
                                        "FAILED_PRECONDITION",
                                        "ABORTED",
                                        "OUT_OF_RANGE",
                                        "UNIMPLEMENTED",
                                        "INTERNAL",
                                        "UNAVAILABLE",
                                        "DATA_LOSS",
                                        "UNAUTHENTICATED"};
    return names[(size_t)code < ARRAY_LENGTH(names) ? code : GRPC_UNKNOWN];
}

/* Ends a call whose status is filled in. */
static void end_call(struct grpc_call *call)
{
    struct connection *connection = call->connection;
    if (connection) {
        call->status.connected = connection->is_connected;
        call->connection = NULL;
        LIST_REMOVE(call, link);
        /* A two-way stream stays half open after the server's trailers. */
        if (call->handler || !call->has_code)
            nghttp2_submit_rst_stream(connection->session, NGHTTP2_FLAG_NONE, call->stream_id,
                                      NGHTTP2_CANCEL);
        connection_wake(connection);
    }
    worker_start_timer(&call->timer, 0);
}

void call_fail(struct grpc_call *call, enum grpc_code code, const char *cause)
{
    if (!call->connection)
        return;
    call->status.code = code;
    error_set(&call->status.error, "%s", cause);
    end_call(call);
}

static void report(struct grpc_call *call)
{
    struct grpc_status *status = &call->status;
    ProtobufCMessage *response = NULL;
    if (status->code == GRPC_OK && !call->handler) {
        if (call->answered)
            response = protobuf_c_message_unpack(call->response_type, NULL, call->response.length,
                                                 call->response.data);
        if (!response) {
            status->code = GRPC_INTERNAL;
            error_set(&status->error, "the response is missing or cannot be decoded");
        }
    }
    error_prefix(&status->error, "%s", code_name(status->code));
    if (call->handler)
        call->handler->on_end(call->context, status);
    else
        call->done(call->context, status, response);
    protobuf_c_message_free_unpacked(response, NULL);
}

/* Every call is reported and freed here, from the loop, whatever ended it. */
static void on_call_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct grpc_call *call = CONTAINER_OF(timer, struct grpc_call, timer);
    if (call->connection) {
        connection_retire(call->connection); /* another server may do better */
        call_fail(call, GRPC_DEADLINE_EXCEEDED, "no answer in time");
    }
    if (!call->cancelled)
        report(call);
    ev_timer_stop(loop, timer);
    queue_clear(&call->unsent);
    buffer_free(&call->response);
    free(call);
}

void grpc_cancel(struct grpc_call *call)
{
    if (!call)
        return;
    call->cancelled = true;
    call_fail(call, GRPC_CANCELLED, "cancelled");
}

/* nghttp2's callbacks. A stream can outlive its call, so each looks the call up. */

static struct grpc_call *find_call(struct connection *connection, int32_t stream_id)
{
    struct grpc_call *call = LIST_FIRST(&connection->calls);
    while (call && call->stream_id != stream_id)
        call = LIST_NEXT(call, link);
    return call;
}

static int on_header(UNUSED nghttp2_session *session, const nghttp2_frame *frame,
                     const uint8_t *name_bytes, UNUSED size_t name_length,
                     const uint8_t *value_bytes, UNUSED size_t value_length, UNUSED uint8_t flags,
                     void *connection)
{
    struct grpc_call *call = find_call(connection, frame->hd.stream_id);
    const char *name = (const char *)name_bytes;
    const char *value = (const char *)value_bytes;
    if (!call)
        return 0;
    if (strcmp(name, ":status") == 0 && strcmp(value, "200") != 0) {
        struct error cause;
        error_set(&cause, "HTTP status %s in place of a gRPC answer", value);
        call_fail(call, GRPC_UNAVAILABLE, cause.text);
    } else if (strcmp(name, "grpc-status") == 0) {
        uint16_t code;
        call->has_code = true;
        call->status.code = port_parse(value, &code) ? (enum grpc_code)code : GRPC_UNKNOWN;
    } else if (strcmp(name, "grpc-message") == 0) {
        error_set(&call->status.error, "%s", value);
    }
    return 0;
}

static void take_piece(struct grpc_call *call, const CBS *piece, bool ends_message)
{
    struct error error;
    if (call->handler) {
        if (!call->handler->on_piece(call->context, CBS_data(piece), CBS_len(piece), ends_message,
                                     &error))
            call_fail(call, GRPC_INTERNAL, error.text);
    } else if (call->answered) {
        call_fail(call, GRPC_INTERNAL, "more than one response");
    } else if (!buffer_append(&call->response, CBS_data(piece), CBS_len(piece))) {
        call_fail(call, GRPC_RESOURCE_EXHAUSTED, "out of memory");
    } else {
        call->answered = ends_message;
    }
}

static int on_data(UNUSED nghttp2_session *session, UNUSED uint8_t flags, int32_t stream_id,
                   const uint8_t *bytes, size_t length, void *connection)
{
    struct grpc_call *call = find_call(connection, stream_id);
    struct error cause;
    CBS input, piece;
    CBS_init(&input, bytes, length);
    while (call && call->connection) {
        enum grpc_framing framing = grpc_framer_next(&call->framer, &input, &piece);
        switch (framing) {
        case GRPC_FRAMING_NEED_MORE:
            return 0;
        case GRPC_FRAMING_PIECE:
        case GRPC_FRAMING_LAST_PIECE:
            take_piece(call, &piece, framing == GRPC_FRAMING_LAST_PIECE);
            break;
        case GRPC_FRAMING_COMPRESSED:
            call_fail(call, GRPC_INTERNAL, "a compressed message, which was not asked for");
            break;
        case GRPC_FRAMING_TOO_LARGE:
            error_set(&cause, "a message of %" PRIu32 " bytes is over the limit of %" PRIu32,
                      call->framer.remaining, call->framer.most_bytes);
            call_fail(call, GRPC_RESOURCE_EXHAUSTED, cause.text);
            break;
        }
    }
    return 0;
}

static int on_frame(UNUSED nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    if (frame->hd.type == NGHTTP2_GOAWAY)
        connection_retire(connection);
    struct grpc_call *call = find_call(connection, frame->hd.stream_id);
    if (!call || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        return 0;
    if (!call->has_code)
        call_fail(call, GRPC_INTERNAL, "the call ended without a status");
    else if (call->status.code == GRPC_OK && !grpc_framer_is_between_messages(&call->framer))
        call_fail(call, GRPC_INTERNAL, "the last message is truncated");
    else
        end_call(call);
    return 0;
}

static int on_stream_close(UNUSED nghttp2_session *session, int32_t stream_id, uint32_t code,
                           void *connection)
{
    struct grpc_call *call = find_call(connection, stream_id);
    struct error cause;
    error_set(&cause, "the stream was reset with %s", nghttp2_http2_strerror(code));
    if (call)
        call_fail(call,
                  code == NGHTTP2_CANCEL           ? GRPC_CANCELLED
                  : code == NGHTTP2_REFUSED_STREAM ? GRPC_UNAVAILABLE
                                                   : GRPC_INTERNAL,
                  cause.text);
    return 0;
}

static ssize_t provide_data(UNUSED nghttp2_session *session, int32_t stream_id, uint8_t *out,
                            size_t most, uint32_t *flags, UNUSED nghttp2_data_source *source,
                            void *connection)
{
    struct grpc_call *call = find_call(connection, stream_id);
    if (!call || call->unsent.length == 0)
        return NGHTTP2_ERR_DEFERRED;
    size_t length = queue_take(&call->unsent, out, most);
    if (call->has_one_request && call->unsent.length == 0)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)length;
}

const nghttp2_data_provider calls_data_provider = {.read_callback = provide_data};

void calls_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
}

/* Beginning a call. */

static struct grpc_call *begin_call(const struct grpc_call *model, struct grpc_channel *channel,
                                    const char *method, int64_t timeout_ms)
{
    struct grpc_call *call = malloc(sizeof *call);
    if (!call)
        return NULL;
    *call = *model;
    ev_init(&call->timer, on_call_timer);
    if (!channel_attach(channel, call, method, timeout_ms)) {
        call->status.code = GRPC_INTERNAL;
        end_call(call);
    } else if (timeout_ms > 0) {
        worker_start_timer(&call->timer, timeout_ms);
    }
    return call;
}

struct grpc_call *grpc_unary(struct grpc_channel *channel, const char *method,
                             const ProtobufCMessage *request,
                             const ProtobufCMessageDescriptor *response_type, int64_t timeout_ms,
                             grpc_unary_done *done, void *context)
{
    struct grpc_call model = {.framer.most_bytes = UNARY_MOST_BYTES,
                              .has_one_request = true,
                              .context = context,
                              .done = done,
                              .response_type = response_type};
    struct grpc_call *call = begin_call(&model, channel, method, timeout_ms);
    if (call)
        grpc_send(call, request);
    return call;
}

struct grpc_call *grpc_stream(struct grpc_channel *channel, const char *method,
                              const struct grpc_stream_handler *handler, void *context)
{
    struct grpc_call model = {
        .framer.most_bytes = STREAMED_MOST_BYTES, .context = context, .handler = handler};
    return begin_call(&model, channel, method, 0);
}

struct grpc_call *grpc_subscribe(struct grpc_channel *channel, const char *method,
                                 const ProtobufCMessage *request, uint32_t most_bytes,
                                 const struct grpc_stream_handler *handler, void *context)
{
    struct grpc_call model = {.framer.most_bytes = most_bytes,
                              .has_one_request = true,
                              .context = context,
                              .handler = handler};
    struct grpc_call *call = begin_call(&model, channel, method, 0);
    if (call)
        grpc_send(call, request);
    return call;
}

struct packer {
    ProtobufCBuffer base;
    struct queue *out;
    bool failed;
};

static void pack_bytes(ProtobufCBuffer *base, size_t length, const uint8_t *bytes)
{
    struct packer *packer = CONTAINER_OF(base, struct packer, base);
    packer->failed = packer->failed || !queue_append(packer->out, bytes, length);
}

void grpc_send(struct grpc_call *call, const ProtobufCMessage *message)
{
    if (!call->connection)
        return;
    size_t length = protobuf_c_message_get_packed_size(message);
    if (call->unsent.length + length > UNSENT_MOST_BYTES) {
        call_fail(call, GRPC_RESOURCE_EXHAUSTED, "the server does not read our requests");
        return;
    }
    uint8_t prefix[GRPC_PREFIX_BYTES] = {0};
    memcpy(prefix + 1, &(uint32_t){htonl((uint32_t)length)}, sizeof(uint32_t));
    struct packer packer = {.base.append = pack_bytes, .out = &call->unsent};
    pack_bytes(&packer.base, sizeof prefix, prefix);
    protobuf_c_message_pack_to_buffer(message, &packer.base);
    if (packer.failed) {
        call_fail(call, GRPC_RESOURCE_EXHAUSTED, "out of memory");
        return;
    }
    nghttp2_session_resume_data(call->connection->session, call->stream_id);
    connection_wake(call->connection);
}
