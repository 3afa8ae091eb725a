#include "io/socket_traits.h"

#include "io/request.h"
#include "settings/settings.h"

#include <linux/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>

enum {
    PROXY_MARK_BITS = 0xfff, /* by which the capture rules know our sockets */
    SYN_MOST_BYTES = 512,
};

void socket_traits_read_syn(int fd, struct socket_traits *traits)
{
    union {
        struct iphdr v4;
        struct ip6_hdr v6;
        uint8_t bytes[SYN_MOST_BYTES];
    } syn;
    socklen_t length = sizeof syn;
    if (getsockopt(fd, SOL_TCP, TCP_SAVED_SYN, &syn, &length) != 0 || length < sizeof syn.v6)
        return;
    bool v4 = syn.v4.version == IPVERSION;
    traits->class = v4 ? syn.v4.tos : (uint8_t)(ntohl(syn.v6.ip6_flow) >> 20);
    traits->hops = v4 ? syn.v4.ttl : syn.v6.ip6_hlim;
    /* Linux puts the segment size first among the options. */
    size_t option = (v4 ? 4U * syn.v4.ihl : sizeof syn.v6) + sizeof(struct tcphdr);
    if ((v4 || syn.v6.ip6_nxt == IPPROTO_TCP) && option + TCPOLEN_MAXSEG <= length &&
        syn.bytes[option] == TCPOPT_MAXSEG)
        traits->segment_bytes = syn.bytes[option + 2] << 8 | syn.bytes[option + 3];
}

static bool set_if_chosen(int fd, int level, int option, int value)
{
    return value == 0 || socket_set_option(fd, level, option, value);
}

bool socket_traits_apply_privileged(const struct socket_traits *traits, uint32_t own_mark, int fd)
{
    uint32_t chosen_bits = traits->mark & ~(uint32_t)PROXY_MARK_BITS;
    bool applied = set_if_chosen(fd, SOL_SOCKET, SO_PRIORITY, (int)traits->priority);
    applied &=
        set_if_chosen(fd, SOL_SOCKET, SO_MARK, (int)(chosen_bits ? chosen_bits | own_mark : 0));
    if (traits->congestion[0])
        applied &=
            setsockopt(fd, SOL_TCP, TCP_CONGESTION, traits->congestion,
                       (socklen_t)strnlen(traits->congestion, sizeof traits->congestion)) == 0;
    return applied;
}

void socket_traits_apply(const struct socket_traits *traits, const struct place *place, int fd,
                         bool v4)
{
    int level = v4 ? SOL_IP : SOL_IPV6;
    set_if_chosen(fd, level, v4 ? IP_TOS : IPV6_TCLASS, traits->class);
    set_if_chosen(fd, level, v4 ? IP_TTL : IPV6_UNICAST_HOPS, traits->hops);
    set_if_chosen(fd, SOL_TCP, TCP_MAXSEG, traits->segment_bytes);
    /* After IP_TOS, which sets a priority too. The usual values take no capability. */
    if (!socket_traits_apply_privileged(traits, place->mark, fd))
        request_make(&(struct request_call){{REQUEST_COPY_TRAITS, .number = place->number},
                                            .passed_fd = &fd});
    /* Its own probes end at us, and would no longer keep a NAT's mapping alive. */
    if (traits->keepalive_idle_s > 0 &&
        (!settings.keepalive_enabled ||
         1000 * (int64_t)traits->keepalive_idle_s < settings.keepalive_time_ms)) {
        set_if_chosen(fd, SOL_TCP, TCP_KEEPIDLE, traits->keepalive_idle_s);
        set_if_chosen(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    }
}
