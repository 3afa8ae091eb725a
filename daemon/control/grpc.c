#include "control/grpc.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/queue.h"
#include "base/settings.h"
#include "control/grpc_dial.h"
#include "control/grpc_framer.h"
#include "control/grpc_trust.h"
#include "io/worker.h"

#include <inttypes.h>
#include <nghttp2/nghttp2.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>

enum {
    PING_AFTER_SILENCE_MS = 30000, /* istiod hangs up on more than one ping in 15 s */
    PING_AFTER_IDLE_MS = 1000,     /* from the call that ends such a silence */
    PING_TIMEOUT_MS = 10000,
    WINDOW_BYTES = 4 * MIB,
    UNARY_MOST_BYTES = 4 * MIB,
    STREAMED_MOST_BYTES = 1024 * MIB,
    UNSENT_MOST_BYTES = 32 * MIB,
    RECORDS_PER_TURN = 4, /* so that a large push leaves room for ZDS and the admin ports */
    OWN_HEADERS = 10,
};

struct grpc_channel {
    const char *address;
    struct grpc_target target;
    struct grpc_roots roots;
    json_t *extra_headers;
    enum log_target log_target;
    struct connection *current; /* takes new calls. Older ones live until their calls end */
};

struct connection {
    struct grpc_channel *channel;
    struct grpc_dial *dial; /* until `tls` is set; the session queues frames meanwhile */
    SSL *tls;
    nghttp2_session *session;
    ev_io reader;
    ev_io writer;
    ev_timer silence;
    bool pinged;
    struct error error;
    LIST_HEAD(, grpc_call) calls;
};

struct grpc_call {
    struct connection *connection; /* NULL once the call has ended */
    LIST_ENTRY(grpc_call) link;
    int32_t stream_id;
    ev_timer timer; /* the deadline; once the call has ended, it reports that and frees the call */
    struct queue unsent;
    struct grpc_framer framer;
    bool has_code; /* the server has sent grpc-status */
    struct grpc_status status;

    void *context;
    bool cancelled;
    const struct grpc_stream_handler *handler; /* NULL for a unary call, which uses the rest */
    grpc_unary_done *done;
    const ProtobufCMessageDescriptor *response_type;
    struct buffer response;
    bool answered;
};

/* Ending a call. */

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

/* Frames are written, and spent connections closed, from the loop: never inside nghttp2. */
static void wake(struct connection *connection)
{
    ev_feed_event(worker_loop(), &connection->writer, EV_WRITE);
}

static void retire(struct connection *connection)
{
    if (connection->channel->current == connection)
        connection->channel->current = NULL;
    wake(connection);
}

static void set_timer(struct grpc_call *call, int64_t delay_ms)
{
    ev_timer_stop(worker_loop(), &call->timer);
    ev_timer_set(&call->timer, clock_seconds(delay_ms), 0);
    ev_timer_start(worker_loop(), &call->timer);
}

/* Ends a call whose status is filled in. */
static void end_call(struct grpc_call *call)
{
    struct connection *connection = call->connection;
    if (connection) {
        call->status.connected = connection->tls != NULL;
        call->connection = NULL;
        LIST_REMOVE(call, link);
        /* A two-way stream stays half open after the server's trailers. */
        if (call->handler || !call->has_code)
            nghttp2_submit_rst_stream(connection->session, NGHTTP2_FLAG_NONE, call->stream_id,
                                      NGHTTP2_CANCEL);
        wake(connection);
    }
    set_timer(call, 0);
}

/* The first cause wins. */
static void fail_call(struct grpc_call *call, enum grpc_code code, const char *cause)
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

static void on_call_timer(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct grpc_call *call = CONTAINER_OF(timer, struct grpc_call, timer);
    if (call->connection) {
        retire(call->connection); /* another server may do better */
        fail_call(call, GRPC_DEADLINE_EXCEEDED, "no answer in time");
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
    fail_call(call, GRPC_CANCELLED, "cancelled");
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
        fail_call(call, GRPC_UNAVAILABLE, cause.text);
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
            fail_call(call, GRPC_INTERNAL, error.text);
    } else if (call->answered) {
        fail_call(call, GRPC_INTERNAL, "more than one response");
    } else if (!buffer_append(&call->response, CBS_data(piece), CBS_len(piece))) {
        fail_call(call, GRPC_RESOURCE_EXHAUSTED, "out of memory");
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
            fail_call(call, GRPC_INTERNAL, "a compressed message, which was not asked for");
            break;
        case GRPC_FRAMING_TOO_LARGE:
            error_set(&cause, "a message of %" PRIu32 " bytes is over the limit of %" PRIu32,
                      call->framer.remaining, call->framer.most_bytes);
            fail_call(call, GRPC_RESOURCE_EXHAUSTED, cause.text);
            break;
        }
    }
    return 0;
}

static int on_frame(UNUSED nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    if (frame->hd.type == NGHTTP2_GOAWAY)
        retire(connection);
    struct grpc_call *call = find_call(connection, frame->hd.stream_id);
    if (!call || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        return 0;
    if (!call->has_code)
        fail_call(call, GRPC_INTERNAL, "the call ended without a status");
    else if (call->status.code == GRPC_OK && !grpc_framer_is_between_messages(&call->framer))
        fail_call(call, GRPC_INTERNAL, "the last message is truncated");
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
        fail_call(call,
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
    if (!call->handler && call->unsent.length == 0)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)length;
}

static ssize_t send_bytes(UNUSED nghttp2_session *session, const uint8_t *bytes, size_t length,
                          UNUSED int flags, void *context)
{
    struct connection *connection = context;
    ERR_clear_error();
    int result = SSL_write(connection->tls, bytes, (int)length);
    if (result > 0)
        return result;
    if (SSL_get_error(connection->tls, result) == SSL_ERROR_WANT_WRITE) {
        ev_io_start(worker_loop(), &connection->writer);
        return NGHTTP2_ERR_WOULDBLOCK;
    }
    grpc_tls_failure(connection->tls, result, &connection->error);
    return NGHTTP2_ERR_CALLBACK_FAILURE;
}

/* Connections. */

/* Its calls end with connection->error. */
static void close_connection(struct connection *connection)
{
    error_prefix(&connection->error, "%s %s", connection->tls ? "lost" : "cannot reach",
                 connection->channel->address);
    for (struct grpc_call *call; (call = LIST_FIRST(&connection->calls));) {
        call->status.lost = connection->tls != NULL;
        fail_call(call, GRPC_UNAVAILABLE, connection->error.text);
    }
    retire(connection);
    ev_io_stop(worker_loop(), &connection->reader);
    ev_io_stop(worker_loop(), &connection->writer);
    ev_timer_stop(worker_loop(), &connection->silence);
    grpc_dial_cancel(connection->dial);
    nghttp2_session_del(connection->session);
    SSL_free(connection->tls);
    free(connection);
}

static bool check_http2(struct connection *connection, ssize_t result)
{
    if (result < 0 && result != NGHTTP2_ERR_CALLBACK_FAILURE)
        error_set(&connection->error, "HTTP/2 failed: %s", nghttp2_strerror((int)result));
    return result >= 0;
}

static bool flush(struct connection *connection)
{
    nghttp2_session *session = connection->session;
    return check_http2(connection, nghttp2_session_send(session)) &&
           (nghttp2_session_want_read(session) || nghttp2_session_want_write(session) ||
            error_set(&connection->error, "the HTTP/2 session has ended"));
}

static void on_writable(struct ev_loop *loop, ev_io *writer, int events)
{
    if (worker_rewatch(writer, events))
        return;
    struct connection *connection = CONTAINER_OF(writer, struct connection, writer);
    ev_io_stop(loop, writer);
    bool spent = connection != connection->channel->current && LIST_EMPTY(&connection->calls);
    if (spent || (connection->tls && !flush(connection)))
        close_connection(connection);
}

static void await_bytes(struct connection *connection, bool pinged)
{
    connection->pinged = pinged;
    connection->silence.repeat = clock_seconds(pinged ? PING_TIMEOUT_MS : PING_AFTER_SILENCE_MS);
    ev_timer_again(worker_loop(), &connection->silence);
}

static void on_readable(UNUSED struct ev_loop *loop, ev_io *reader, int events)
{
    if (worker_rewatch(reader, events))
        return;
    struct connection *connection = CONTAINER_OF(reader, struct connection, reader);
    /* With room for a whole record, no plaintext stays inside BoringSSL, unseen by the loop. */
    uint8_t record[SSL3_RT_MAX_PLAIN_LENGTH];
    for (int turn = 0; turn < RECORDS_PER_TURN; turn++) {
        ERR_clear_error();
        int length = SSL_read(connection->tls, record, sizeof record);
        if (SSL_get_error(connection->tls, length) == SSL_ERROR_WANT_READ)
            break;
        if (length > 0 ? !check_http2(connection, nghttp2_session_mem_recv(connection->session,
                                                                           record, (size_t)length))
                       : !grpc_tls_failure(connection->tls, length, &connection->error)) {
            close_connection(connection);
            return;
        }
    }
    await_bytes(connection, false);
    wake(connection);
}

static void on_silence(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, silence);
    if (connection->pinged) {
        error_set(&connection->error, "no answer to a ping in %d ms", PING_TIMEOUT_MS);
        close_connection(connection);
    } else if (LIST_EMPTY(&connection->calls)) {
        ev_timer_stop(loop, timer); /* gRPC servers punish pings with no call */
    } else {
        nghttp2_submit_ping(connection->session, NGHTTP2_FLAG_NONE, NULL);
        await_bytes(connection, true);
        wake(connection);
    }
}

static void on_dialled(void *context, SSL *tls, const struct error *error)
{
    struct connection *connection = context;
    connection->dial = NULL;
    if (!tls) {
        connection->error = *error;
        close_connection(connection);
        return;
    }
    LOG(LOG_DEBUG, connection->channel->log_target, "connected to %s",
        connection->channel->address);
    connection->tls = tls;
    ev_io_set(&connection->reader, SSL_get_fd(tls), EV_READ);
    ev_io_set(&connection->writer, SSL_get_fd(tls), EV_WRITE);
    ev_io_start(worker_loop(), &connection->reader);
    await_bytes(connection, false);
    wake(connection);
}

static bool open_session(struct connection *connection)
{
    static const nghttp2_settings_entry ours[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_BYTES},
    };
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        return false;
    nghttp2_session_callbacks_set_send_callback(callbacks, send_bytes);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    int result = nghttp2_session_client_new(&connection->session, callbacks, connection);
    nghttp2_session_callbacks_del(callbacks);
    return result == 0 &&
           nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, ours,
                                   ARRAY_LENGTH(ours)) == 0 &&
           nghttp2_session_set_local_window_size(connection->session, NGHTTP2_FLAG_NONE, 0,
                                                 WINDOW_BYTES) == 0;
}

/* Sees to it that channel->current can take a call. */
static bool connect_channel(struct grpc_channel *channel, struct error *error)
{
    bool changed;
    if (!grpc_roots_refresh(&channel->roots, &changed, error)) {
        if (!channel->roots.trust)
            return false;
        LOG(LOG_WARN, channel->log_target, "keeping the old roots: %s", error->text);
    }
    if (changed && channel->current)
        retire(channel->current);
    if (channel->current)
        return true;
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return error_set(error, "out of memory");
    connection->channel = channel;
    ev_init(&connection->reader, on_readable);
    ev_init(&connection->writer, on_writable);
    ev_init(&connection->silence, on_silence);
    connection->dial =
        grpc_dial_start(&channel->target, channel->roots.trust, on_dialled, connection);
    if (!connection->dial || !open_session(connection)) {
        close_connection(connection);
        return error_set(error, "out of memory");
    }
    channel->current = connection;
    return true;
}

struct grpc_channel *grpc_channel_new(enum grpc_server server, struct error *error)
{
    static struct grpc_channel channels[GRPC_SERVER_CA + 1];
    struct grpc_channel *channel = &channels[server];
    bool xds = server == GRPC_SERVER_XDS;
    channel->address = xds ? settings.xds_address : settings.ca_address;
    channel->target.alternative_name = xds ? settings.alt_xds_hostname : settings.alt_ca_hostname;
    channel->roots.source = xds ? settings.xds_root_ca : settings.ca_root_ca;
    channel->extra_headers = xds ? settings.xds_headers : settings.ca_headers;
    channel->log_target = xds ? LOG_XDS : LOG_IDENTITY;
    if (address_split(channel->address, channel->target.host, sizeof channel->target.host,
                      &channel->target.port))
        return channel;
    error_set(error, "%s must be HOST:PORT", xds ? "XDS_ADDRESS" : "CA_ADDRESS");
    return NULL;
}

/* Beginning a call. */

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                        NGHTTP2_NV_FLAG_NONE};
}

/* The new stream's id, or a negative number. */
static int32_t submit_request(struct grpc_channel *channel, const char *method,
                              const char *authorization, int64_t timeout_ms)
{
    nghttp2_nv *headers =
        calloc(OWN_HEADERS + json_object_size(channel->extra_headers), sizeof *headers);
    if (!headers)
        return NGHTTP2_ERR_NOMEM;
    size_t count = 0;
    headers[count++] = header(":method", "POST");
    headers[count++] = header(":scheme", "https");
    headers[count++] = header(":authority", channel->address);
    headers[count++] = header(":path", method);
    headers[count++] = header("te", "trailers");
    headers[count++] = header("content-type", "application/grpc");
    headers[count++] = header("user-agent", "hboned/" HBONED_VERSION);
    char timeout[24];
    if (timeout_ms > 0) {
        (void)snprintf(timeout, sizeof timeout, "%" PRId64 "m", timeout_ms);
        headers[count++] = header("grpc-timeout", timeout);
    }
    if (authorization) {
        headers[count++] = header("authorization", authorization);
        headers[count++] = header("clusterid", settings.cluster_id);
    }
    const char *name;
    json_t *value;
    json_object_foreach (channel->extra_headers, name, value)
        headers[count++] = header(name, json_string_value(value));
    int32_t stream_id =
        nghttp2_submit_request(channel->current->session, NULL, headers, count,
                               &(nghttp2_data_provider){.read_callback = provide_data}, NULL);
    free(headers);
    return stream_id;
}

static bool attach_call(struct grpc_call *call, struct grpc_channel *channel, const char *method,
                        int64_t timeout_ms)
{
    struct error *error = &call->status.error;
    struct buffer authorization = {0};
    bool ready = grpc_read_authorization(&authorization, error) && connect_channel(channel, error);
    if (ready)
        call->stream_id =
            submit_request(channel, method, (const char *)authorization.data, timeout_ms);
    buffer_wipe(&authorization);
    if (!ready)
        return false;
    if (call->stream_id < 0) {
        retire(channel->current);
        return error_set(error, "%s", nghttp2_strerror(call->stream_id));
    }
    error_set(error, "no cause given");
    call->connection = channel->current;
    LIST_INSERT_HEAD(&call->connection->calls, call, link);
    /* It may have died while idle, and a call's own deadline is far too long to find that out. */
    if (call->connection->tls && !ev_is_active(&call->connection->silence))
        worker_start_timer(&call->connection->silence, PING_AFTER_IDLE_MS);
    wake(call->connection);
    return true;
}

static struct grpc_call *begin_call(const struct grpc_call *model, struct grpc_channel *channel,
                                    const char *method, int64_t timeout_ms)
{
    struct grpc_call *call = malloc(sizeof *call);
    if (!call)
        return NULL;
    *call = *model;
    ev_init(&call->timer, on_call_timer);
    if (!attach_call(call, channel, method, timeout_ms)) {
        call->status.code = GRPC_INTERNAL;
        end_call(call);
    } else if (timeout_ms > 0) {
        set_timer(call, timeout_ms);
    }
    return call;
}

struct grpc_call *grpc_unary(struct grpc_channel *channel, const char *method,
                             const ProtobufCMessage *request,
                             const ProtobufCMessageDescriptor *response_type, int64_t timeout_ms,
                             grpc_unary_done *done, void *context)
{
    struct grpc_call model = {.framer.most_bytes = UNARY_MOST_BYTES,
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
        fail_call(call, GRPC_RESOURCE_EXHAUSTED, "the server does not read our requests");
        return;
    }
    uint8_t prefix[GRPC_PREFIX_BYTES] = {0};
    memcpy(prefix + 1, &(uint32_t){htonl((uint32_t)length)}, sizeof(uint32_t));
    struct packer packer = {.base.append = pack_bytes, .out = &call->unsent};
    pack_bytes(&packer.base, sizeof prefix, prefix);
    protobuf_c_message_pack_to_buffer(message, &packer.base);
    if (packer.failed) {
        fail_call(call, GRPC_RESOURCE_EXHAUSTED, "out of memory");
        return;
    }
    nghttp2_session_resume_data(call->connection->session, call->stream_id);
    wake(call->connection);
}
