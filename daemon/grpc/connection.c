#include "grpc/internal.h"

enum {
    PING_AFTER_SILENCE_MS = 30000, /* istiod hangs up on more than one ping in 15 s */
    PING_AFTER_IDLE_MS = 1000,     /* from the call that ends such a silence */
    PING_TIMEOUT_MS = 10000,
    WINDOW_BYTES = 4 * MIB,
    READS_PER_TURN = 4, /* so that a large push leaves room for ZDS and the admin ports */
};

void connection_wake(struct connection *connection)
{
    ev_feed_event(worker_loop(), &connection->writer, EV_WRITE);
}

void connection_retire(struct connection *connection)
{
    if (connection->channel->current == connection)
        connection->channel->current = NULL;
    connection_wake(connection);
}

static ssize_t send_bytes(UNUSED nghttp2_session *session, const uint8_t *bytes, size_t length,
                          UNUSED int flags, void *context)
{
    struct connection *connection = context;
    int written = transport_write(connection->transport, bytes, length, &connection->error);
    if (written != 0)
        return written > 0 ? written : NGHTTP2_ERR_CALLBACK_FAILURE;
    ev_io_start(worker_loop(), &connection->writer);
    return NGHTTP2_ERR_WOULDBLOCK;
}

/* Its calls end with connection->error. */
static void close_connection(struct connection *connection)
{
    error_prefix(&connection->error, "%s %s", connection->is_connected ? "lost" : "cannot reach",
                 connection->channel->options.address);
    for (struct grpc_call *call; (call = LIST_FIRST(&connection->calls));) {
        call->status.lost = connection->is_connected;
        call_fail(call, GRPC_UNAVAILABLE, connection->error.text);
    }
    connection_retire(connection);
    ev_io_stop(worker_loop(), &connection->reader);
    ev_io_stop(worker_loop(), &connection->writer);
    ev_timer_stop(worker_loop(), &connection->silence);
    nghttp2_session_del(connection->session);
    transport_close(connection->transport);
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

static void on_writable(ev_io *writer, UNUSED int events)
{
    struct connection *connection = CONTAINER_OF(writer, struct connection, writer);
    ev_io_stop(worker_loop(), writer);
    bool spent = connection != connection->channel->current && LIST_EMPTY(&connection->calls);
    if (spent || (connection->is_connected && !flush(connection)))
        close_connection(connection);
}

static void await_bytes(struct connection *connection, bool pinged)
{
    connection->pinged = pinged;
    worker_start_timer(&connection->silence, pinged ? PING_TIMEOUT_MS : PING_AFTER_SILENCE_MS);
}

static void on_readable(ev_io *reader, UNUSED int events)
{
    struct connection *connection = CONTAINER_OF(reader, struct connection, reader);
    uint8_t bytes[TRANSPORT_READ_BYTES];
    for (int turn = 0; turn < READS_PER_TURN; turn++) {
        int length = transport_read(connection->transport, bytes, &connection->error);
        if (length == 0)
            break;
        bool good =
            length > 0 && check_http2(connection, nghttp2_session_mem_recv(connection->session,
                                                                           bytes, (size_t)length));
        explicit_bzero(bytes, (size_t)MAX(length, 0)); /* SPIFFE's answers hold private keys */
        if (!good) {
            close_connection(connection);
            return;
        }
    }
    await_bytes(connection, false);
    connection_wake(connection);
}

static void on_silence(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, silence);
    if (connection->pinged) {
        error_set(&connection->error, "no answer to a ping in %d ms", PING_TIMEOUT_MS);
        close_connection(connection);
    } else if (!LIST_EMPTY(&connection->calls) && /* gRPC servers punish pings with no call */
               !connection->channel->options.never_pings) {
        nghttp2_submit_ping(connection->session, NGHTTP2_FLAG_NONE, NULL);
        await_bytes(connection, true);
        connection_wake(connection);
    }
}

static void on_connected(void *context, int fd, const struct error *error)
{
    struct connection *connection = context;
    if (fd < 0) {
        connection->error = *error;
        close_connection(connection);
        return;
    }
    LOG(LOG_DEBUG, connection->channel->options.log_target, "connected to %s",
        connection->channel->options.address);
    connection->is_connected = true;
    worker_start_io(&connection->reader, on_readable, fd, EV_READ);
    ev_io_set(&connection->writer, fd, EV_WRITE);
    await_bytes(connection, false);
    connection_wake(connection);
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
    calls_set_callbacks(callbacks);
    int result = nghttp2_session_client_new(&connection->session, callbacks, connection);
    nghttp2_session_callbacks_del(callbacks);
    return result == 0 &&
           nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, ours,
                                   ARRAY_LENGTH(ours)) == 0 &&
           nghttp2_session_set_local_window_size(connection->session, NGHTTP2_FLAG_NONE, 0,
                                                 WINDOW_BYTES) == 0;
}

struct connection *connection_open(struct grpc_channel *channel)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->channel = channel;
    worker_start_io(&connection->writer, on_writable, -1, 0); /* at first only to be woken */
    ev_init(&connection->silence, on_silence);
    connection->transport = transport_open(&channel->target, channel->roots.trust,
                                           channel->credential, on_connected, connection);
    if (connection->transport && open_session(connection))
        return connection;
    close_connection(connection);
    return NULL;
}

void connection_add_call(struct connection *connection, struct grpc_call *call)
{
    call->connection = connection;
    LIST_INSERT_HEAD(&connection->calls, call, link);
    /* It may have died while idle, and a call's own deadline is far too long to find that out. */
    if (connection->is_connected && !ev_is_active(&connection->silence))
        worker_start_timer(&connection->silence, PING_AFTER_IDLE_MS);
    connection_wake(connection);
}
