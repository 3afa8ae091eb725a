#include "dns/ares_loop.h"

#include "io/socket.h"
#include "io/stock.h"
#include "io/worker.h"
#include "settings/settings.h"

#include <unistd.h>

struct watched_socket {
    ev_io watcher;
    LIST_ENTRY(watched_socket) link;
};

static _Thread_local ares_channel channel;
static _Thread_local ev_timer timer;
static _Thread_local LIST_HEAD(, watched_socket) sockets;

/* Call after c-ares has had a turn. */
static void settle(void)
{
    struct timeval wait;
    if (ares_timeout(channel, NULL, &wait)) {
        worker_start_timer(&timer, wait.tv_sec * 1000 + wait.tv_usec / 1000 + 1);
        return;
    }
    ev_timer_stop(worker_loop(), &timer);
    ares_destroy(channel);
    channel = NULL;
}

static void on_timeout(UNUSED struct ev_loop *loop, UNUSED ev_timer *watcher, UNUSED int events)
{
    ares_process_fd(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    settle();
}

static void on_socket(ev_io *watcher, int events)
{
    ares_process_fd(channel, events & EV_READ ? watcher->fd : ARES_SOCKET_BAD,
                    events & EV_WRITE ? watcher->fd : ARES_SOCKET_BAD);
    settle();
}

static void on_socket_state(UNUSED void *context, int fd, int readable, int writable)
{
    struct watched_socket *socket = LIST_FIRST(&sockets);
    while (socket && socket->watcher.fd != fd)
        socket = LIST_NEXT(socket, link);
    if (!socket) {
        socket = malloc(sizeof *socket);
        if (!socket)
            return; /* its queries time out */
        worker_start_io(&socket->watcher, on_socket, fd, 0);
        LIST_INSERT_HEAD(&sockets, socket, link);
    }
    worker_watch(&socket->watcher, (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));
    if (!readable && !writable) {
        LIST_REMOVE(socket, link);
        free(socket);
    }
}

static int open_socket(int family, int type, UNUSED int protocol, UNUSED void *context)
{
    return stock_take(
        &PLACE_UNCAPTURED,
        socket_kind_for(type == SOCK_STREAM ? SOCKET_TCP : SOCKET_UDP, family == AF_INET));
}

static int close_socket(int fd, UNUSED void *context)
{
    return close(fd);
}

static int connect_socket(int fd, const struct sockaddr *to, socklen_t length, UNUSED void *context)
{
    return connect(fd, to, length);
}

static ssize_t receive(int fd, void *bytes, size_t length, int flags, struct sockaddr *from,
                       socklen_t *from_length, UNUSED void *context)
{
    return recvfrom(fd, bytes, length, flags, from, from_length);
}

static ssize_t send_vectors(int fd, const struct iovec *vectors, int count, UNUSED void *context)
{
    struct msghdr message = {.msg_iov = (struct iovec *)vectors, .msg_iovlen = (size_t)count};
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

static int set_servers(const struct resolv_conf *conf)
{
    struct ares_addr_node nodes[RESOLV_CONF_MOST_SERVERS] = {0};
    for (size_t i = 0; i < conf->server_count; i++) {
        size_t length = 0;
        const uint8_t *bytes = ip_to_bytes(&conf->servers[i].ip, &length);
        memcpy(&nodes[i].addr, bytes, length);
        nodes[i].family = ip_is_v4(&conf->servers[i].ip) ? AF_INET : AF_INET6;
        nodes[i].next = i + 1 < conf->server_count ? &nodes[i + 1] : NULL;
    }
    return ares_set_servers(channel, nodes);
}

static int open_channel(const struct resolv_conf *conf)
{
    static const struct ares_socket_functions functions = {open_socket, close_socket,
                                                           connect_socket, receive, send_vectors};
    /* The second try waits twice as long as the first. */
    struct ares_options options = {.timeout = (int)(settings.dns_timeout_ms / 3),
                                   .tries = 2,
                                   .lookups = "b",
                                   .sock_state_cb = on_socket_state};
    /* With no /dev/urandom to open, c-ares 1.18 draws its query ids from rand(). */
    srand(arc4random());
    int status = ares_init_options(&channel, &options,
                                   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB |
                                       ARES_OPT_LOOKUPS | ARES_OPT_DOMAINS);
    if (status != ARES_SUCCESS)
        return status;
    ares_set_socket_functions(channel, &functions, NULL);
    ev_init(&timer, on_timeout);
    if ((status = set_servers(conf)) != ARES_SUCCESS)
        settle();
    return status;
}

void ares_loop_search(const struct resolv_conf *conf, const char *hostname, int family,
                      ares_addrinfo_callback on_found, void *context)
{
    int status = channel ? ARES_SUCCESS : open_channel(conf);
    if (status != ARES_SUCCESS) {
        on_found(context, status, 0, NULL);
        return;
    }
    struct ares_addrinfo_hints hints = {.ai_family = family, .ai_flags = ARES_AI_NOSORT};
    ares_getaddrinfo(channel, hostname, NULL, &hints, on_found, context);
    settle();
}
