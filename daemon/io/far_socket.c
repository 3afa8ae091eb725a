#include "io/far_socket.h"
#include "base/file.h"
#include "io/netlink.h"

#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

struct answer {
    struct inet_diag_msg socket;
    uint32_t mark;
};

static void on_answer(const struct nlmsghdr *reply, void *context)
{
    struct answer *answer = context;
    const struct nlattr *mark = netlink_find(reply, sizeof answer->socket, INET_DIAG_MARK);
    answer->socket = *(const struct inet_diag_msg *)mnl_nlmsg_get_payload(reply);
    answer->mark = mark ? mnl_attr_get_u32(mark) : 0;
}

int far_socket_lookup_open(const struct place *place)
{
    return socket_open_protocol(place, AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG);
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

static bool look_up(int lookup_fd, int fd, struct answer *out)
{
    struct address own;
    struct address other;
    if (lookup_fd < 0 || !find_addresses(fd, &own, &other))
        return false;
    struct inet_diag_req_v2 query = {
        .sdiag_family = ip_is_v4(&own.ip) ? AF_INET : AF_INET6,
        .sdiag_protocol = IPPROTO_TCP,
        .id = {htons(own.port), htons(other.port),
               .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    put_ip(query.id.idiag_src, &own.ip);
    put_ip(query.id.idiag_dst, &other.ip);
    union netlink_request room;
    *out = (struct answer){0};
    return netlink_ask_on(lookup_fd,
                          netlink_begin(&room, SOCK_DIAG_BY_FAMILY, 0, &query, sizeof query),
                          on_answer, out) == 0;
}

bool far_socket_is_open(int lookup_fd, int fd)
{
    struct answer answer;
    return look_up(lookup_fd, fd, &answer) && (answer.socket.idiag_state == TCP_ESTABLISHED ||
                                               answer.socket.idiag_state == TCP_CLOSE_WAIT);
}

bool far_socket_find_owner(int fd, struct far_owner *out)
{
    struct answer answer;
    int lookup_fd = far_socket_lookup_open(&PLACE_OWN);
    bool found = look_up(lookup_fd, fd, &answer);
    file_close(lookup_fd);
    /* With no such connection, the kernel gives any listener on that port. A socket that has been
     * closed has no inode, and may pass for root's. */
    if (!found || answer.socket.idiag_state == TCP_LISTEN || answer.socket.idiag_inode == 0)
        return false;
    *out = (struct far_owner){
        .uid = answer.socket.idiag_uid, .inode = answer.socket.idiag_inode, .mark = answer.mark};
    return true;
}
