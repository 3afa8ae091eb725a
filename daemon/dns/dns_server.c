#include "dns/dns_server.h"

#include "base/file.h"
#include "dns/dns_message.h"
#include "dns/dns_query.h"
#include "dns/dns_stream.h"
#include "io/acceptor.h"
#include "settings/settings.h"

#include <fcntl.h>

enum {
    /* Queries that wait for a name server hold a descriptor each. Past these limits they get
     * SERVFAIL, while names of the mesh are still answered. */
    POD_MOST_DATAGRAMS = 256,
    WORKER_MOST_DATAGRAMS = 2048,
    POD_ASSURED_DATAGRAMS = 16, /* whatever the worker's other pods do */

    POD_MOST_CONNECTIONS = 64,
    CONNECTION_IDLE_MS = 5000, /* to send a whole query, or to take a reply */
    RETIRED_IDLE_MS = 1000,
    RETIRED_POLL_MS = 10,
    DATAGRAMS_PER_TURN = 16,
    FAMILIES = 2,
};

struct datagram {
    LIST_ENTRY(datagram) link;
    struct dns_server *server;
    struct dns_query *query;
    const struct receiver *receiver;
    union socket_address client;
    socklen_t client_length;
};

/* Takes one query at a time; those that were sent ahead wait in the kernel. */
struct connection {
    TAILQ_ENTRY(connection) link;
    struct dns_server *server;
    struct dns_query *query;
    struct dns_asker asker;
    size_t awaited; /* for dns_stream_peek */
    ev_io socket;
    ev_timer idle;
    struct buffer input;
    struct queue output;
};

struct dns_server {
    struct pod *pod;
    dns_pass_on *pass_on;
    struct dns_memory memory;
    struct receiver {
        ev_io socket;
        struct address address;
        struct dns_server *server;
    } receivers[FAMILIES];
    struct acceptor acceptors[FAMILIES];
    LIST_HEAD(, datagram) datagrams;
    TAILQ_HEAD(, connection) connections; /* the one that asked last comes last */
    size_t datagram_count;
    size_t connection_count;
    bool is_retired; /* the receivers' descriptors are then its own */
    ev_timer retirement;
};

static _Thread_local size_t worker_datagram_count;
static _Thread_local size_t worker_retiring_count;

static void datagram_free(struct datagram *datagram)
{
    dns_query_cancel(datagram->query);
    LIST_REMOVE(datagram, link);
    datagram->server->datagram_count--;
    worker_datagram_count--;
    free(datagram);
}

static void on_datagram_answered(void *context, const uint8_t *reply, size_t length)
{
    struct datagram *datagram = context;
    datagram->query = NULL;
    if (reply)
        sendto(datagram->receiver->socket.fd, reply, length, 0, &datagram->client.any,
               datagram->client_length);
    datagram_free(datagram);
}

static void take_datagram(struct dns_server *server, const struct datagram *arrival,
                          const uint8_t *bytes, size_t length)
{
    struct datagram *datagram = malloc(sizeof *datagram);
    if (!datagram)
        return;
    bool may_wait = server->datagram_count < POD_ASSURED_DATAGRAMS ||
                    (server->datagram_count < POD_MOST_DATAGRAMS &&
                     worker_datagram_count < WORKER_MOST_DATAGRAMS);
    *datagram = *arrival;
    LIST_INSERT_HEAD(&server->datagrams, datagram, link);
    server->datagram_count++;
    worker_datagram_count++;
    struct dns_asker asker = {server->pod, &server->memory, address_from_socket(&arrival->client),
                              .listener = arrival->receiver->address, .may_wait = may_wait};
    /* Whatever the listener is bound to, that is where a redirect leads. */
    bool v4 = ip_is_v4(&asker.client.ip);
    struct ip any = ip_wildcard(ip_is_v4(&asker.listener.ip));
    if (ip_equal(&asker.listener.ip, &any))
        asker.listener.ip = ip_loopback(v4);
    datagram->query = dns_query_start(&asker, bytes, length, on_datagram_answered, datagram);
    if (!datagram->query)
        datagram_free(datagram);
}

static void on_datagrams(ev_io *watcher, UNUSED int events)
{
    const struct receiver *receiver = CONTAINER_OF(watcher, struct receiver, socket);
    struct dns_server *server = receiver->server;
    for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
        uint8_t bytes[DNS_MOST_DATAGRAM + 1]; /* so that a longer one is seen not to fit */
        struct datagram arrival = {
            .server = server, .receiver = receiver, .client_length = sizeof arrival.client};
        ssize_t length = recvfrom(watcher->fd, bytes, sizeof bytes, 0, &arrival.client.any,
                                  &arrival.client_length);
        if (length < 0)
            return;
        if (dns_is_query(bytes, (size_t)length))
            take_datagram(server, &arrival, bytes, (size_t)length);
    }
}

static void connection_free(struct connection *connection)
{
    dns_query_cancel(connection->query);
    ev_io_stop(worker_loop(), &connection->socket);
    ev_timer_stop(worker_loop(), &connection->idle);
    share_close(connection->socket.fd);
    buffer_free(&connection->input);
    queue_clear(&connection->output);
    TAILQ_REMOVE(&connection->server->connections, connection, link);
    connection->server->connection_count--;
    free(connection);
}

static void connection_write(struct connection *connection)
{
    int fd = connection->socket.fd;
    /* Right after a reply, a close is least likely to cross the client's next query. */
    if (socket_send_queue(fd, &connection->output) < 0 ||
        (connection->server->is_retired && connection->output.length == 0 &&
         socket_poll(fd, POLLIN) == 0))
        connection_free(connection);
    else
        worker_watch(&connection->socket, connection->output.length > 0 ? EV_WRITE : EV_READ);
}

static void on_connection_answered(void *context, const uint8_t *reply, size_t length)
{
    struct connection *connection = context;
    connection->query = NULL;
    if (!reply || !dns_stream_queue(&connection->output, reply, length)) {
        connection_free(connection);
        return;
    }
    worker_start_timer(&connection->idle, CONNECTION_IDLE_MS);
    connection_write(connection);
}

/* Looks at the next message before taking it. False unless it has come, and is for us to answer. A
 * transfer has many replies, and an update may be large, so their connections become flows. */
static bool connection_screen(struct connection *connection)
{
    struct dns_server *server = connection->server;
    int fd = connection->socket.fd;
    bool is_foreign = false;
    enum dns_stream_result result = dns_stream_peek(fd, &connection->awaited, &is_foreign);
    if (result == DNS_STREAM_WAIT || (result == DNS_STREAM_MESSAGE && !is_foreign))
        return result == DNS_STREAM_MESSAGE;
    struct address client = connection->asker.client;
    if (is_foreign) {
        ev_io_stop(worker_loop(), &connection->socket);
        connection->socket.fd = -1;
    }
    connection_free(connection);
    if (is_foreign) {
        dns_cache_clear(&server->memory.cache); /* the pod may change a record */
        server->pass_on(server->pod, fd, &client);
    }
    return false;
}

static void connection_read(struct connection *connection)
{
    struct dns_server *server = connection->server;
    struct buffer *input = &connection->input;
    if (connection->asker.server.port != 0 && !connection_screen(connection))
        return;
    enum dns_stream_result result = dns_stream_read(connection->socket.fd, input);
    if (result == DNS_STREAM_WAIT)
        return;
    if (result == DNS_STREAM_MESSAGE && dns_is_query(input->data, input->length))
        connection->query = dns_query_start(&connection->asker, input->data, input->length,
                                            on_connection_answered, connection);
    if (!connection->query) {
        connection_free(connection);
        return;
    }
    buffer_free(input);
    worker_watch(&connection->socket, 0);
    ev_timer_stop(worker_loop(), &connection->idle);
    TAILQ_REMOVE(&server->connections, connection, link);
    TAILQ_INSERT_TAIL(&server->connections, connection, link);
}

static void on_connection_ready(ev_io *watcher, UNUSED int events)
{
    struct connection *connection = CONTAINER_OF(watcher, struct connection, socket);
    if (connection->output.length > 0)
        connection_write(connection);
    else
        connection_read(connection);
}

static void on_connection_idle(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    connection_free(CONTAINER_OF(timer, struct connection, idle));
}

/* A port of 0 if the client came straight to us. */
static struct address find_server(int fd, const struct address *client)
{
    struct address server;
    struct address local;
    bool is_redirected = settings.dns_follows_pod && socket_local_address(fd, &local) &&
                         socket_original_destination(fd, ip_is_v4(&client->ip), &server) &&
                         !address_equal(&server, &local);
    return is_redirected ? server : (struct address){0};
}

static void on_connection(struct acceptor *acceptor, int fd, const struct address *peer)
{
    struct dns_server *server = acceptor->context;
    struct connection *connection =
        share_take(server->pod->place.share, fd) ? calloc(1, sizeof *connection) : NULL;
    if (!connection) {
        share_close(fd);
        return;
    }
    /* RFC 7766 section 6.2.3: a server under load may close connections, and clients ask again. */
    if (server->connection_count == POD_MOST_CONNECTIONS)
        connection_free(TAILQ_FIRST(&server->connections));
    connection->server = server;
    connection->asker =
        (struct dns_asker){server->pod,           &server->memory,  *peer,
                           find_server(fd, peer), .over_tcp = true, .may_wait = true};
    TAILQ_INSERT_TAIL(&server->connections, connection, link);
    server->connection_count++;
    worker_start_io(&connection->socket, on_connection_ready, fd, EV_READ);
    ev_init(&connection->idle, on_connection_idle);
    worker_start_timer(&connection->idle, CONNECTION_IDLE_MS);
}

struct dns_server *dns_server_start(struct pod *pod, dns_pass_on *pass_on)
{
    struct dns_server *server = calloc(1, sizeof *server);
    if (!server)
        return NULL;
    server->pod = pod_ref(pod);
    server->pass_on = pass_on;
    dns_cache_init(&server->memory.cache);
    TAILQ_INIT(&server->connections);
    for (size_t i = 0; i < FAMILIES; i++) {
        int udp = pod->listeners[i == 0 ? LISTENER_DNS_UDP_V4 : LISTENER_DNS_UDP_V6];
        int tcp = pod->listeners[i == 0 ? LISTENER_DNS_TCP_V4 : LISTENER_DNS_TCP_V6];
        worker_start_io(&server->receivers[i].socket, on_datagrams, udp, EV_READ);
        server->receivers[i].server = server;
        socket_local_address(udp, &server->receivers[i].address);
        server->acceptors[i] = (struct acceptor){.on_accepted = on_connection, .context = server};
        acceptor_start(&server->acceptors[i], tcp);
    }
    return server;
}

static void stop_listening(struct dns_server *server)
{
    for (size_t i = 0; i < FAMILIES; i++) {
        ev_io_stop(worker_loop(), &server->receivers[i].socket);
        acceptor_stop(&server->acceptors[i]);
    }
}

void dns_server_stop(struct dns_server *server)
{
    if (!server)
        return;
    stop_listening(server);
    for (struct datagram *next, *each = LIST_FIRST(&server->datagrams); each; each = next) {
        next = LIST_NEXT(each, link);
        datagram_free(each);
    }
    for (struct connection *next, *each = TAILQ_FIRST(&server->connections); each; each = next) {
        next = TAILQ_NEXT(each, link);
        connection_free(each);
    }
    dns_cache_clear(&server->memory.cache);
    pod_unref(server->pod);
    free(server);
}

static void on_retirement(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dns_server *server = CONTAINER_OF(timer, struct dns_server, retirement);
    if (server->datagram_count > 0 || server->connection_count > 0) {
        worker_start_timer(timer, RETIRED_POLL_MS);
        return;
    }
    for (size_t i = 0; i < FAMILIES; i++)
        file_close(server->receivers[i].socket.fd);
    worker_retiring_count--;
    dns_server_stop(server);
}

void dns_server_retire(struct dns_server *server)
{
    if (!server)
        return;
    stop_listening(server);
    server->is_retired = true;
    /* A reply must come from the socket that took its query. */
    for (size_t i = 0; i < FAMILIES; i++)
        server->receivers[i].socket.fd = fcntl(server->receivers[i].socket.fd, F_DUPFD_CLOEXEC, 0);
    struct connection *connection = NULL;
    TAILQ_FOREACH (connection, &server->connections, link)
        if (!connection->query)
            worker_start_timer(&connection->idle, RETIRED_IDLE_MS);
    worker_retiring_count++;
    ev_init(&server->retirement, on_retirement);
    worker_start_timer(&server->retirement, 0);
}

bool dns_server_any_retiring(void)
{
    return worker_retiring_count > 0;
}
