#include "io/socket.h"

#include "io/pacing.h"
#include "io/request.h"
#include "settings/settings.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    /* SO_ORIGINAL_DST and IP6T_SO_ORIGINAL_DST, whose kernel headers clash with libc's. */
    OPTION_ORIGINAL_DESTINATION = 80,
    LISTEN_BACKLOG = 4096,
    /* A short kernel queue keeps small flows from waiting behind bulk ones, and makes a reader
     * that has stalled visible early. */
    MOST_UNSENT_BYTES = 64 * 1024,
    SEND_MOST_VECTORS = 32,
    /* Conntrack keeps a half-closed connection for 60 s. */
    HALF_CLOSED_IDLE_S = 30,
    HALF_CLOSED_INTERVAL_S = 10,
    HALF_CLOSED_RETRIES = 6,
    /* By this config/capture-zones.nft knows a dial from a client's address. A mark would do, but
     * hosts have other uses for every bit of it. */
    FOREIGN_SOURCE_PRIORITY = 0x15008,
};

static int own_namespace_fd = -1;

bool socket_set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

static bool set_reset_on_close(int fd, bool reset)
{
    struct linger linger = {.l_onoff = reset};
    return setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger) == 0;
}

static int close_and_fail(int fd)
{
    share_close(fd);
    return -1;
}

bool socket_may_enter_namespaces(struct error *error)
{
    return setns(own_namespace_fd, CLONE_NEWNET) == 0 ||
           error_set(error,
                     "cannot enter network namespaces: %s. Run as root, or grant the "
                     "SYS_ADMIN capability",
                     strerror(errno));
}

bool socket_note_own_namespace(struct error *error)
{
    own_namespace_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    return own_namespace_fd >= 0 ||
           error_set(error, "/proc/self/ns/net: %s. Mount /proc", strerror(errno));
}

bool socket_prepare_namespaces(struct error *error)
{
    if (!socket_note_own_namespace(error))
        return false;
    int fd = socket_open(&PLACE_UNCAPTURED, AF_INET, SOCK_STREAM);
    if (fd < 0)
        return error_set(error,
                         "cannot mark sockets: %s. Run as root, or grant the NET_ADMIN capability",
                         strerror(errno));
    close(fd);
    return true;
}

/* setns allocates, so the way back can fail. The thread then stays in that pod's namespace, where
 * it must make no socket for anyone else. */
static _Thread_local bool is_astray;

static bool enter(const struct place *place)
{
    bool elsewhere = place->namespace_fd >= 0;
    if ((elsewhere || is_astray) &&
        setns(elsewhere ? place->namespace_fd : own_namespace_fd, CLONE_NEWNET) != 0)
        return false;
    is_astray = elsewhere;
    return true;
}

static void leave(void)
{
    int cause = errno;
    is_astray = is_astray && setns(own_namespace_fd, CLONE_NEWNET) != 0;
    errno = cause;
}

static int open_here(const struct place *place, int family, int type, int protocol)
{
    int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    if (fd >= 0 && place->mark != 0 &&
        !socket_set_option(fd, SOL_SOCKET, SO_MARK, (int)place->mark))
        return close_and_fail(fd);
    return fd;
}

int socket_open_protocol(const struct place *place, int family, int type, int protocol)
{
    if (!enter(place))
        return -1;
    int fd = open_here(place, family, type, protocol);
    leave();
    return fd;
}

static int make_here(const struct place *place, enum socket_kind kind)
{
    if (kind == SOCKET_DIAGNOSTICS)
        return open_here(place, AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG);
    int fd = open_here(place, kind % 2 ? AF_INET6 : AF_INET,
                       kind >= SOCKET_UDP ? SOCK_DGRAM : SOCK_STREAM, 0);
    if (fd < 0 || (kind != SOCKET_FOREIGN && kind != SOCKET_FOREIGN_V6))
        return fd;
    socket_set_option(fd, SOL_SOCKET, SO_PRIORITY, FOREIGN_SOURCE_PRIORITY);
    return socket_set_option(fd, SOL_IP, IP_TRANSPARENT, 1) ? fd : close_and_fail(fd);
}

size_t socket_make(const struct place *place, enum socket_kind kind, int *fds, size_t count)
{
    if (!enter(place))
        return 0;
    size_t made = 0;
    while (made < count && (fds[made] = make_here(place, kind)) >= 0)
        made++;
    leave();
    return made;
}

int socket_open(const struct place *place, int family, int type)
{
    return socket_open_protocol(place, family, type, 0);
}

static int keepalive_seconds(int64_t duration_ms)
{
    return (int)MIN(MAX(duration_ms / 1000, 1), INT16_MAX);
}

static int keepalive_retries(void)
{
    return (int)MIN(MAX(settings.keepalive_retries, 1), INT8_MAX);
}

static bool probe_at(int fd, int idle_s, int interval_s, int retries)
{
    return socket_set_option(fd, SOL_TCP, TCP_KEEPIDLE, idle_s) &&
           socket_set_option(fd, SOL_TCP, TCP_KEEPINTVL, interval_s) &&
           socket_set_option(fd, SOL_TCP, TCP_KEEPCNT, retries);
}

static bool set_keepalive(int fd)
{
    int idle_s = keepalive_seconds(settings.keepalive_time_ms);
    int interval_s = keepalive_seconds(settings.keepalive_interval_ms);
    int64_t total_ms = 1000 * (idle_s + (int64_t)keepalive_retries() * interval_s);
    if (settings.user_timeout_enabled &&
        !socket_set_option(fd, SOL_TCP, TCP_USER_TIMEOUT, (int)MIN(total_ms, INT32_MAX)))
        return false;
    return !settings.keepalive_enabled || (probe_at(fd, idle_s, interval_s, keepalive_retries()) &&
                                           socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1));
}

bool socket_equip(int fd, unsigned flags)
{
    if (flags & SOCKET_INSIDE_POD)
        pacing_stop(fd);
    return socket_set_option(fd, SOL_TCP, TCP_NOTSENT_LOWAT, MOST_UNSENT_BYTES) &&
           set_keepalive(fd);
}

bool socket_set_stream_options(int fd, unsigned flags)
{
    return socket_set_option(fd, SOL_TCP, TCP_NODELAY, 1) &&
           (flags & SOCKET_BARE || socket_equip(fd, flags)) &&
           (!(flags & SOCKET_KEEPS_SYN) || socket_set_option(fd, SOL_TCP, TCP_SAVE_SYN, 1)) &&
           (!(flags & SOCKET_APPLICATION) || set_reset_on_close(fd, true));
}

void socket_renew_keepalive(int fd)
{
    if (!settings.user_timeout_enabled)
        socket_set_option(fd, SOL_TCP, TCP_USER_TIMEOUT, 0);
    if (!settings.keepalive_enabled)
        socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 0);
    set_keepalive(fd);
}

int socket_listen(const struct place *place, const struct address *address, int type,
                  unsigned flags)
{
    union socket_address name;
    socklen_t name_length = address_to_socket(address, &name);
    struct ip any = ip_wildcard(false);
    bool dual_stack = ip_equal(&address->ip, &any);
    int fd = socket_open(place, name.any.sa_family, type);
    if (fd < 0 && errno == EAFNOSUPPORT && dual_stack) {
        dual_stack = false;
        name_length = address_to_socket(&(struct address){ip_wildcard(true), address->port}, &name);
        fd = socket_open(place, AF_INET, type);
    }
    if (fd < 0)
        return -1;
    bool stream = type == SOCK_STREAM;
    if ((dual_stack && !socket_set_option(fd, SOL_IPV6, IPV6_V6ONLY, 0)) ||
        (flags & SOCKET_REUSE_PORT && !socket_set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1)) ||
        (flags & SOCKET_TRANSPARENT && !socket_set_option(fd, SOL_IP, IP_TRANSPARENT, 1)) ||
        (stream && !(socket_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
                     socket_set_stream_options(fd, flags))) ||
        bind(fd, &name.any, name_length) != 0 || (stream && listen(fd, LISTEN_BACKLOG) != 0))
        return close_and_fail(fd);
    return fd;
}

/* A filter that drops SYNs. A client then sends its SYN again, to whoever listens by then. */
bool socket_ignore_new_clients(int listener)
{
    struct sock_filter drop_syn[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct tcphdr, th_flags)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    struct sock_fprog program = {ARRAY_LENGTH(drop_syn), drop_syn};
    return setsockopt(listener, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0;
}

int socket_error(int fd)
{
    int error = 0;
    socklen_t length = sizeof error;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? error : errno;
}

static bool read_address(int fd, bool of_peer, struct address *out)
{
    union socket_address name = {0};
    socklen_t length = sizeof name;
    if ((of_peer ? getpeername(fd, &name.any, &length) : getsockname(fd, &name.any, &length)) != 0)
        return false;
    *out = address_from_socket(&name);
    return true;
}

bool socket_local_address(int fd, struct address *out)
{
    return read_address(fd, false, out);
}

bool socket_peer_address(int fd, struct address *out)
{
    return read_address(fd, true, out);
}

bool socket_original_destination(int fd, bool v4, struct address *out)
{
    union socket_address name = {0};
    socklen_t length = sizeof name;
    if (getsockopt(fd, v4 ? SOL_IP : SOL_IPV6, OPTION_ORIGINAL_DESTINATION, &name, &length) != 0)
        return socket_local_address(fd, out);
    *out = address_from_socket(&name);
    return true;
}

/* A client may use one port for two targets. Redirected, the two connections look the same, so
 * Linux renumbers the second. But it has looked up the first one's socket by then, and if that is
 * transparent it keeps to it: the second is never answered. */
void socket_shed_transparency(int fd, const struct address *original)
{
    struct address local;
    if (socket_local_address(fd, &local) && !address_equal(&local, original))
        socket_set_option(fd, SOL_IP, IP_TRANSPARENT, 0);
}

ssize_t socket_send(int fd, const void *bytes, size_t length)
{
    ssize_t sent = send(fd, bytes, length, MSG_NOSIGNAL);
    return sent < 0 && errno == EAGAIN ? 0 : sent;
}

ssize_t socket_send_queue(int fd, struct queue *queue)
{
    struct iovec vectors[SEND_MOST_VECTORS];
    struct msghdr message = {.msg_iov = vectors};
    message.msg_iovlen = (size_t)queue_view(queue, vectors, SEND_MOST_VECTORS);
    ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN ? 0 : sent;
    queue_drop(queue, (size_t)sent);
    return sent;
}

bool socket_send_whole_queue(int fd, struct queue *queue)
{
    /* The kernel doubles the size, for its own bookkeeping. */
    int room = (int)MIN(queue->length + socket_unacknowledged(fd) + MIB, INT32_MAX / 2);
    if (requests_are_open())
        request_make(&(struct request_call){{REQUEST_SEND_BUFFER, .count = (uint32_t)room},
                                            .passed_fd = &fd});
    socket_set_option(fd, SOL_TCP, TCP_NOTSENT_LOWAT, room);
    while (queue->length > 0)
        if (socket_send_queue(fd, queue) <= 0)
            return false;
    return true;
}

void socket_end_input(int fd)
{
    shutdown(fd, SHUT_RD);
}

static size_t count_queued(int fd, unsigned long request)
{
    int count = 0;
    return ioctl(fd, request, &count) == 0 ? (size_t)count : 0;
}

size_t socket_unacknowledged(int fd)
{
    return count_queued(fd, SIOCOUTQ);
}

size_t socket_unsent(int fd)
{
    return count_queued(fd, SIOCOUTQNSD);
}

/* Zeros on failure. */
static struct tcp_info read_tcp_info(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

bool socket_was_connected(int fd)
{
    /* Only an acknowledged SYN gives a round-trip time. */
    return read_tcp_info(fd).tcpi_rtt > 0;
}

void socket_fit_unsent(int fd)
{
    struct tcp_info info = read_tcp_info(fd);
    if (info.tcpi_rtt < LONG_LINK_US)
        return;
    uint64_t part = (uint64_t)info.tcpi_snd_cwnd * info.tcpi_snd_mss / 8;
    socket_set_option(fd, SOL_TCP, TCP_NOTSENT_LOWAT, (int)MIN(MAX(part, MOST_UNSENT_BYTES), MIB));
}

int socket_poll(int fd, short events)
{
    struct pollfd probe = {.fd = fd, .events = events};
    return poll(&probe, 1, 0) == 1 ? probe.revents : 0;
}

struct probing {
    int idle_s;
    int interval_s;
    int retries;
};

static struct probing half_closed_probing(void)
{
    return (struct probing){
        MIN(keepalive_seconds(settings.keepalive_time_ms), HALF_CLOSED_IDLE_S),
        MIN(keepalive_seconds(settings.keepalive_interval_ms), HALF_CLOSED_INTERVAL_S),
        MIN(keepalive_retries(), HALF_CLOSED_RETRIES)};
}

void socket_probe_often(int fd)
{
    struct probing probing = half_closed_probing();
    if (settings.keepalive_enabled)
        probe_at(fd, probing.idle_s, probing.interval_s, probing.retries);
}

bool socket_is_deserted(int fd)
{
    /* TCP_USER_TIMEOUT would also end a live peer that keeps its window shut. */
    struct probing probing = half_closed_probing();
    struct tcp_info info = read_tcp_info(fd);
    return settings.keepalive_enabled &&
           MAX(info.tcpi_retransmits, info.tcpi_probes) > probing.retries &&
           info.tcpi_last_ack_recv / 1000 >=
               (unsigned)(probing.idle_s + probing.retries * probing.interval_s);
}

/* Connecting to AF_UNSPEC is how Linux resets a connection without closing its descriptor. */
void socket_abort(int fd)
{
    (void)!connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
}

void socket_close_cleanly(int fd)
{
    set_reset_on_close(fd, false);
    share_close(fd);
}
