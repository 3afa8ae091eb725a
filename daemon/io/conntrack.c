#include "io/conntrack.h"
#include "io/netlink.h"
#include "io/request.h"

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

static void put_ip(struct nlmsghdr *request, uint16_t v4_type, uint16_t v6_type,
                   const struct ip *ip)
{
    size_t length = 0;
    const uint8_t *bytes = ip_to_bytes(ip, &length);
    mnl_attr_put(request, ip_is_v4(ip) ? v4_type : v6_type, length, bytes);
}

static struct address read_end(const struct nlattr *tuple, uint16_t v4_type, uint16_t v6_type,
                               uint16_t port_type)
{
    struct address end = {0};
    const struct nlattr *ips = netlink_find_in(tuple, CTA_TUPLE_IP);
    const struct nlattr *ip = netlink_find_in(ips, v4_type) ?: netlink_find_in(ips, v6_type);
    const struct nlattr *port = netlink_find_in(netlink_find_in(tuple, CTA_TUPLE_PROTO), port_type);
    if (ip && port &&
        ip_from_bytes(mnl_attr_get_payload(ip), mnl_attr_get_payload_len(ip), &end.ip))
        end.port = ntohs(mnl_attr_get_u16(port));
    return end;
}

static void on_entry(const struct nlmsghdr *reply, void *out)
{
    const struct nlattr *tuple = netlink_find(reply, sizeof(struct nfgenmsg), CTA_TUPLE_ORIG);
    *(struct origin *)out =
        (struct origin){read_end(tuple, CTA_IP_V4_SRC, CTA_IP_V6_SRC, CTA_PROTO_SRC_PORT),
                        read_end(tuple, CTA_IP_V4_DST, CTA_IP_V6_DST, CTA_PROTO_DST_PORT)};
}

int conntrack_find_origin(int netlink_fd, uint8_t protocol, const struct address *client,
                          const struct address *listener, struct origin *out)
{
    const struct nfgenmsg family = {.nfgen_family = ip_is_v4(&client->ip) ? AF_INET : AF_INET6};
    union netlink_request room;
    struct nlmsghdr *request = netlink_begin(&room, NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET,
                                             0, &family, sizeof family);
    /* All that we know is how a reply would look. */
    struct nlattr *tuple = mnl_attr_nest_start(request, CTA_TUPLE_REPLY);
    struct nlattr *ips = mnl_attr_nest_start(request, CTA_TUPLE_IP);
    put_ip(request, CTA_IP_V4_SRC, CTA_IP_V6_SRC, &listener->ip);
    put_ip(request, CTA_IP_V4_DST, CTA_IP_V6_DST, &client->ip);
    mnl_attr_nest_end(request, ips);
    struct nlattr *ports = mnl_attr_nest_start(request, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(request, CTA_PROTO_NUM, protocol);
    mnl_attr_put_u16(request, CTA_PROTO_SRC_PORT, htons(listener->port));
    mnl_attr_put_u16(request, CTA_PROTO_DST_PORT, htons(client->port));
    mnl_attr_nest_end(request, ports);
    mnl_attr_nest_end(request, tuple);
    *out = (struct origin){0};
    return netlink_ask_on(netlink_fd, request, on_entry, out);
}

int conntrack_ask_keeper(const struct place *place, uint8_t protocol, const struct address *client,
                         const struct address *listener, struct origin *out)
{
    *out = (struct origin){0};
    struct request_call call = {
        {REQUEST_ORIGIN, place->number, protocol, .own = *listener, .other = *client},
        .result = {out, sizeof *out}};
    return request_make(&call) < 0 ? errno : 0;
}
