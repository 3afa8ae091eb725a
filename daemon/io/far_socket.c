#include "io/far_socket.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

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

bool far_socket_is_open(int lookup_fd, int fd)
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
    /* The kernel answers inside the send. What follows these two parts is cut off. */
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    return send(lookup_fd, &request, sizeof request, 0) == sizeof request &&
           recv(lookup_fd, &answer, sizeof answer, 0) == sizeof answer &&
           answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
           (answer.body.idiag_state == TCP_ESTABLISHED ||
            answer.body.idiag_state == TCP_CLOSE_WAIT);
}
