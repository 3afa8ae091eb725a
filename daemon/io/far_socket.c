#include "io/far_socket.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <unistd.h>

struct answer {
    struct nlmsghdr header;
    struct inet_diag_msg body;
    _Alignas(struct rtattr) char attributes[256]; /* any more are cut off */
};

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
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        .header.nlmsg_len = sizeof request,
        .header.nlmsg_type = SOCK_DIAG_BY_FAMILY,
        .header.nlmsg_flags = NLM_F_REQUEST,
        .body.sdiag_family = ip_is_v4(&own.ip) ? AF_INET : AF_INET6,
        .body.sdiag_protocol = IPPROTO_TCP,
        .body.id.idiag_sport = htons(own.port),
        .body.id.idiag_dport = htons(other.port),
        .body.id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };
    put_ip(request.body.id.idiag_src, &own.ip);
    put_ip(request.body.id.idiag_dst, &other.ip);
    *out = (struct answer){0};
    /* The kernel answers inside the send. */
    return send(lookup_fd, &request, sizeof request, 0) == sizeof request &&
           recv(lookup_fd, out, sizeof *out, 0) >= (ssize_t)offsetof(struct answer, attributes) &&
           out->header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
}

bool far_socket_is_open(int lookup_fd, int fd)
{
    struct answer answer;
    return look_up(lookup_fd, fd, &answer) && (answer.body.idiag_state == TCP_ESTABLISHED ||
                                               answer.body.idiag_state == TCP_CLOSE_WAIT);
}

bool far_socket_find_owner(int fd, struct far_owner *out)
{
    struct answer answer;
    int lookup_fd = far_socket_lookup_open(&PLACE_OWN);
    bool found = look_up(lookup_fd, fd, &answer);
    if (lookup_fd >= 0)
        close(lookup_fd);
    /* With no such connection, the kernel gives any listener on that port. A socket that has been
     * closed has no inode, and may pass for root's. */
    if (!found || answer.body.idiag_state == TCP_LISTEN || answer.body.idiag_inode == 0)
        return false;
    *out = (struct far_owner){.uid = answer.body.idiag_uid, .inode = answer.body.idiag_inode};
    int left = sizeof answer.attributes;
    for (struct rtattr *at = (void *)answer.attributes; RTA_OK(at, left); at = RTA_NEXT(at, left)) {
        if (at->rta_type == INET_DIAG_MARK && RTA_PAYLOAD(at) == sizeof out->mark)
            memcpy(&out->mark, RTA_DATA(at), sizeof out->mark);
    }
    return true;
}
