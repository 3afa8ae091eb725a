#include "admin/http_server.h"

#include "io/acceptor.h"
#include "io/descriptors.h"
#include "io/request.h"
#include "io/socket.h"
#include "io/worker.h"
#include "settings/settings.h"

#include <unistd.h>

enum {
    /* Past either limit the oldest connections go, so stalled clients cannot lock others out. */
    MOST_CONNECTIONS = 64,
    MOST_HELD_BYTES = 64 * MIB,

    REQUEST_DEADLINE_MS = 2000,
    RESPONSE_STALL_MS = 10000,
    CLOSE_DEADLINE_MS = 1000,
    IDLE_POLL_MS = 25,
};

enum connection_state {
    CONNECTION_READING,
    CONNECTION_WAITING, /* for the keeper's report */
    CONNECTION_WRITING,
    CONNECTION_IDLE,    /* an endless response has nothing to send. Only EOF is looked for */
    CONNECTION_CLOSING, /* waits for EOF: closing with unread input would reset the response away */
};

struct connection {
    TAILQ_ENTRY(connection) link;
    struct server *server;
    enum connection_state state;
    ev_io socket;
    ev_timer deadline;
    struct http_request request;
    struct http_response response;
    struct buffer wire;
    bool more_pieces;
};

struct server {
    SLIST_ENTRY(server) listed;
    const struct endpoint *endpoints;
    struct acceptor acceptor;
    TAILQ_HEAD(, connection) connections; /* oldest first */
    size_t connection_count;
};

static SLIST_HEAD(, server) servers;
static ev_timer reported; /* the keeper need not wait while the responses are made */
static enum http_status waiting_status;

static void end_response(struct connection *connection)
{
    void (*then)(void) = connection->response.then;
    http_response_free(&connection->response);
    buffer_free(&connection->wire);
    if (then)
        then();
}

static void connection_free(struct connection *connection)
{
    ev_io_stop(worker_loop(), &connection->socket);
    ev_timer_stop(worker_loop(), &connection->deadline);
    close(connection->socket.fd);
    TAILQ_REMOVE(&connection->server->connections, connection, link);
    connection->server->connection_count--;
    http_request_free(&connection->request);
    end_response(connection);
    free(connection);
}

static void enter(struct connection *connection, enum connection_state state, int64_t deadline_ms)
{
    connection->state = state;
    worker_watch(&connection->socket, state == CONNECTION_WRITING   ? EV_WRITE
                                      : state == CONNECTION_WAITING ? 0
                                                                    : EV_READ);
    worker_start_timer(&connection->deadline, deadline_ms);
}

static size_t held_by(const struct connection *connection)
{
    return connection->response.source ? connection->response.source->held_bytes : 0;
}

static void limit_held_bytes(struct server *server)
{
    size_t held = 0;
    struct connection *connection;
    TAILQ_FOREACH (connection, &server->connections, link)
        held += held_by(connection);
    struct connection *next;
    for (connection = TAILQ_FIRST(&server->connections); held > MOST_HELD_BYTES;
         connection = next) {
        next = TAILQ_NEXT(connection, link);
        held -= held_by(connection);
        if (held_by(connection) > 0)
            connection_free(connection);
    }
}

static void dispatch(const struct endpoint *endpoint, const struct http_request *request,
                     struct http_response *response)
{
    while (endpoint->path && !http_request_path_is(request, endpoint->path))
        endpoint++;
    enum http_method method = request->parser.method;
    if (!endpoint->path) {
        http_response_printf(response, HTTP_STATUS_NOT_FOUND, "no such path on this port\n");
    } else if ((method == HTTP_HEAD ? HTTP_GET : method) != endpoint->method) {
        response->allow = endpoint->method == HTTP_GET ? "GET, HEAD" : "POST";
        http_response_printf(response, HTTP_STATUS_METHOD_NOT_ALLOWED, "this path takes %s\n",
                             response->allow);
    } else {
        endpoint->handle(request, response);
    }
}

static void respond(struct connection *connection, enum http_status status)
{
    const http_parser *parser = &connection->request.parser;
    struct http_response *response = &connection->response;
    if (status == HTTP_STATUS_OK) {
        limit_held_bytes(connection->server);
        response->status = HTTP_STATUS_OK;
        dispatch(connection->server->endpoints, &connection->request, response);
        response->head_only = parser->method == HTTP_HEAD;
        response->may_chunk = parser->http_major == 1 && parser->http_minor >= 1;
    } else {
        http_response_printf(response, status, "%s\n", http_status_str(status));
    }
    connection->more_pieces = true;
    enter(connection, CONNECTION_WRITING, RESPONSE_STALL_MS);
}

static ssize_t send_piece(struct connection *connection)
{
    const struct buffer *wire = &connection->wire;
    int *descriptor = &connection->response.descriptor;
    if (*descriptor == 0)
        return socket_send(connection->socket.fd, wire->data, wire->length);
    struct msghdr packet = {.msg_iov = &(struct iovec){wire->data, wire->length}, .msg_iovlen = 1};
    /* The first piece always finds room. */
    ssize_t sent = descriptors_send(connection->socket.fd, packet, descriptor, 1);
    close(*descriptor);
    *descriptor = 0;
    return sent;
}

static void connection_write(struct connection *connection)
{
    struct buffer *wire = &connection->wire;
    if (wire->length == 0)
        connection->more_pieces = http_response_next(&connection->response, wire);
    const struct http_source *source = connection->response.source;
    bool is_endless = source && source->is_endless;
    if (is_endless && wire->length == 0 && !wire->failed) {
        enter(connection, CONNECTION_IDLE, IDLE_POLL_MS);
        return;
    }
    ssize_t sent = wire->failed ? -1 : send_piece(connection);
    if (sent < 0) {
        connection_free(connection);
        return;
    }
    buffer_drop(wire, (size_t)sent);
    if (wire->length > 0 || connection->more_pieces) {
        if (is_endless)
            ev_timer_stop(worker_loop(), &connection->deadline);
        else
            worker_start_timer(&connection->deadline, RESPONSE_STALL_MS);
        return;
    }
    shutdown(connection->socket.fd, SHUT_WR);
    enter(connection, CONNECTION_CLOSING, CLOSE_DEADLINE_MS);
    end_response(connection);
}

static void connection_read(struct connection *connection)
{
    char bytes[HTTP_MOST_REQUEST_BYTES];
    ssize_t length = read(connection->socket.fd, bytes, sizeof bytes);
    if (length < 0 && errno == EAGAIN)
        return;
    bool reading = connection->state == CONNECTION_READING;
    if (length == 0 && reading && connection->request.length > 0) {
        respond(connection, HTTP_STATUS_BAD_REQUEST);
    } else if (length <= 0) {
        connection_free(connection);
    } else if (reading) {
        enum http_status status = http_request_feed(&connection->request, bytes, (size_t)length);
        if (status == HTTP_STATUS_OK && request_tell(REQUEST_REPORT))
            enter(connection, CONNECTION_WAITING, RESPONSE_STALL_MS);
        else if (status != 0)
            respond(connection,
                    status == HTTP_STATUS_OK ? HTTP_STATUS_SERVICE_UNAVAILABLE : status);
    }
}

static void on_reported(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    struct server *server = NULL;
    SLIST_FOREACH (server, &servers, listed) {
        /* A response may end others of its server, but never one that waits. */
        for (struct connection *connection = TAILQ_FIRST(&server->connections); connection;
             connection = TAILQ_NEXT(connection, link))
            if (connection->state == CONNECTION_WAITING)
                respond(connection, waiting_status);
    }
}

void http_servers_resume(bool has_report)
{
    waiting_status = has_report ? HTTP_STATUS_OK : HTTP_STATUS_SERVICE_UNAVAILABLE;
    ev_set_cb(&reported, on_reported);
    ev_feed_event(worker_loop(), &reported, EV_TIMER);
}

static void on_ready(ev_io *watcher, UNUSED int events)
{
    struct connection *connection = CONTAINER_OF(watcher, struct connection, socket);
    if (connection->state == CONNECTION_WRITING)
        connection_write(connection);
    else
        connection_read(connection);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, deadline);
    if (connection->state == CONNECTION_READING)
        respond(connection, HTTP_STATUS_REQUEST_TIMEOUT);
    else if (connection->state == CONNECTION_IDLE)
        enter(connection, CONNECTION_WRITING, RESPONSE_STALL_MS);
    else
        connection_free(connection);
}

static void on_connection(struct acceptor *acceptor, int fd, UNUSED const struct address *client)
{
    struct server *server = CONTAINER_OF(acceptor, struct server, acceptor);
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        close(fd);
        return;
    }
    if (server->connection_count == MOST_CONNECTIONS)
        connection_free(TAILQ_FIRST(&server->connections));
    connection->server = server;
    TAILQ_INSERT_TAIL(&server->connections, connection, link);
    server->connection_count++;
    http_request_init(&connection->request);
    connection->request.fd = fd;
    worker_start_io(&connection->socket, on_ready, fd, 0);
    ev_init(&connection->deadline, on_deadline);
    /* After the loop was held up, a request that came in time is read before its deadline acts. */
    ev_set_priority(&connection->deadline, EV_MINPRI);
    enter(connection, CONNECTION_READING, REQUEST_DEADLINE_MS);
}

static void on_local_connection(struct acceptor *acceptor, int fd, const struct address *client)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        (peer.uid == 0 || peer.uid == geteuid()))
        on_connection(acceptor, fd, client);
    else
        close(fd);
}

bool http_server_start(int listener, bool is_local, const struct endpoint *endpoints)
{
    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return false;
    server->endpoints = endpoints;
    TAILQ_INIT(&server->connections);
    SLIST_INSERT_HEAD(&servers, server, listed);
    server->acceptor.on_accepted = is_local ? on_local_connection : on_connection;
    acceptor_start(&server->acceptor, listener);
    return true;
}
