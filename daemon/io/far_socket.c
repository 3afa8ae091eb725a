#include "io/far_socket.h"
#include "io/conntrack.h"
#include "io/netlink.h"
#include "io/request.h"

#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

enum {
    KEEPALIVE_TIMER = 2, /* as idiag_timer numbers it */
    TRAITS_WANTED =
        1 << (INET_DIAG_CONG - 1) | 1 << (INET_DIAG_TOS - 1) | 1 << (INET_DIAG_TCLASS - 1),
};

static void on_answer(const struct nlmsghdr *reply, void *context)
{
    struct far_socket *answer = context;
    struct socket_traits *traits = &answer->traits;
    const struct inet_diag_msg *socket = mnl_nlmsg_get_payload(reply);
    struct ip own = ip_wildcard(true); /* a socket of IPv6 may carry IPv4 */
    if (socket->idiag_family == AF_INET6)
        memcpy(&own, socket->id.idiag_src, sizeof own);
    const struct nlattr *class =
        netlink_find(reply, sizeof *socket, ip_is_v4(&own) ? INET_DIAG_TOS : INET_DIAG_TCLASS);
    const struct nlattr *mark = netlink_find(reply, sizeof *socket, INET_DIAG_MARK);
    const struct nlattr *priority = netlink_find(reply, sizeof *socket, INET_DIAG_CLASS_ID);
    const struct nlattr *congestion = netlink_find(reply, sizeof *socket, INET_DIAG_CONG);
    answer->state = socket->idiag_state;
    answer->unread_bytes = socket->idiag_rqueue;
    answer->uid = socket->idiag_uid;
    answer->inode = socket->idiag_inode;
    traits->class = class ? mnl_attr_get_u8(class) : 0;
    traits->mark = mark ? mnl_attr_get_u32(mark) : 0;
    traits->priority = priority ? mnl_attr_get_u32(priority) : 0;
    if (congestion)
        snprintf(traits->congestion, sizeof traits->congestion, "%s", mnl_attr_get_str(congestion));
    /* The timer has only just been set, so what is left of it is the whole. */
    if (socket->idiag_timer == KEEPALIVE_TIMER)
        traits->keepalive_idle_s = (int)MAX((socket->idiag_expires + 500) / 1000, 1);
}

/* The application's own address, and the one that it takes for its peer's. */
static bool find_addresses(int fd, struct address *own, struct address *other)
{
    if (!socket_peer_address(fd, own) ||
        !socket_original_destination(fd, ip_is_v4(&own->ip), other))
        return false;
    /* Where we dialled, the destination is the application itself. */
    return !address_equal(own, other) || socket_local_address(fd, other);
}

static void put_ip(uint32_t words[4], const struct ip *ip)
{
    size_t length = 0;
    const uint8_t *bytes = ip_to_bytes(ip, &length);
    memcpy(words, bytes, length);
}

bool far_socket_find(int netlink_fd, const struct address *own, const struct address *other,
                     bool with_traits, struct far_socket *out)
{
    struct inet_diag_req_v2 query = {
        .sdiag_family = ip_is_v4(&own->ip) ? AF_INET : AF_INET6,
        .sdiag_protocol = IPPROTO_TCP,
        .idiag_ext = with_traits ? TRAITS_WANTED : 0,
        .id = {htons(own->port), htons(other->port),
               .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    put_ip(query.id.idiag_src, &own->ip);
    put_ip(query.id.idiag_dst, &other->ip);
    union netlink_request room;
    *out = (struct far_socket){0};
    /* With no such connection, the kernel gives any listener on that port. */
    return netlink_fd >= 0 &&
           netlink_ask_on(netlink_fd,
                          netlink_begin(&room, SOCK_DIAG_BY_FAMILY, 0, &query, sizeof query),
                          on_answer, out) == 0 &&
           out->state != TCP_LISTEN;
}

/* A redirection changes the source port too, if an earlier connection to anywhere has had it. That
 * is common in a busy pod. False unless it has, and `own` is then the application's. */
static bool undo_port_change(const struct place *place, int fd, struct address *own)
{
    struct address listener;
    struct origin origin;
    if (!socket_local_address(fd, &listener) ||
        conntrack_ask_keeper(place, IPPROTO_TCP, own, &listener, &origin) != 0 ||
        origin.source.port == own->port)
        return false;
    *own = origin.source;
    return true;
}

static bool look_up(struct netlink_line *line, int fd, struct far_socket *out)
{
    struct address own;
    struct address other;
    return find_addresses(fd, &own, &other) &&
           (far_socket_find(netlink_line_fd(line), &own, &other, false, out) ||
            (undo_port_change(line->place, fd, &own) &&
             far_socket_find(netlink_line_fd(line), &own, &other, false, out)));
}

/* The kernel shows a socket's mark only to NET_ADMIN. */
static bool ask_keeper(const struct place *place, struct address own, struct address other,
                       struct far_socket *out)
{
    return request_make(&(struct request_call){
               {REQUEST_FAR_SOCKET, .number = place->number, .own = own, .other = other},
               .result = {out, sizeof *out}}) >= 0;
}

bool far_socket_is_open(struct netlink_line *line, int fd)
{
    struct far_socket far;
    return look_up(line, fd, &far) && (far.state == TCP_ESTABLISHED || far.state == TCP_CLOSE_WAIT);
}

size_t far_socket_unread(struct netlink_line *line, int fd)
{
    struct far_socket far;
    return look_up(line, fd, &far) ? far.unread_bytes : 0;
}

bool far_socket_traits(const struct place *place, int fd, struct socket_traits *out)
{
    struct far_socket far;
    struct address own;
    struct address other;
    bool found = find_addresses(fd, &own, &other) &&
                 (ask_keeper(place, own, other, &far) ||
                  (undo_port_change(place, fd, &own) && ask_keeper(place, own, other, &far)));
    *out = found ? far.traits : (struct socket_traits){0};
    return found;
}

bool far_socket_exists(struct netlink_line *line, const struct address *own,
                       const struct address *other)
{
    return far_socket_find(netlink_line_fd(line), own, other, false, &(struct far_socket){0});
}

bool far_socket_find_owner(int fd, struct far_socket *out)
{
    struct address own;
    struct address other;
    /* A socket that has been closed has no inode, and may pass for root's. */
    return find_addresses(fd, &own, &other) && ask_keeper(&PLACE_OWN, own, other, out) &&
           out->inode != 0;
}
