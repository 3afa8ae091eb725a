#include "capture/survey.h"

#include "base/buffer.h"
#include "mesh/route/route.h"

#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <unistd.h>

/* The kernel's headers give way to libc's only if those come first. */
#include <linux/netfilter/nf_nat.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nf_tables_compat.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter_ipv4/ip_tables.h>
#include <linux/netfilter_ipv6/ip6_tables.h>
#include <linux/rtnetlink.h>

struct surveyor {
    bool v4;
    struct capture_survey *found;
};

/* The payload of a netlink attribute, or a run of attributes. Empty if missing. */
struct bytes {
    const uint8_t *data;
    size_t length;
};

static void note_redirect(const struct surveyor *surveyor, struct bytes holder, size_t port_offset)
{
    if (holder.length < port_offset + sizeof(uint16_t))
        return;
    int port = holder.data[port_offset] << 8 | holder.data[port_offset + 1];
    surveyor->found->redirects_outbound |= port == PORT_OUTBOUND;
    surveyor->found->redirects_inbound |= port == PORT_PLAINTEXT;
}

/* `options` are those of iptables' REDIRECT. */
static void note_redirect_target(const struct surveyor *surveyor, struct bytes options)
{
    note_redirect(surveyor, options,
                  surveyor->v4 ? offsetof(struct nf_nat_ipv4_multi_range_compat, range[0].min)
                               : offsetof(struct nf_nat_range, min_proto));
}

/* Takes attributes off `run` up to the next one of `type`, and gives its payload. */
static struct bytes next_attribute(struct bytes *run, unsigned type)
{
    while (run->length >= NLA_HDRLEN) {
        const struct nlattr *header = (const struct nlattr *)run->data;
        if (header->nla_len < NLA_HDRLEN || header->nla_len > run->length)
            break;
        struct bytes payload = {run->data + NLA_HDRLEN, header->nla_len - NLA_HDRLEN};
        size_t step = MIN((size_t)NLA_ALIGN(header->nla_len), run->length);
        *run = (struct bytes){run->data + step, run->length - step};
        if ((header->nla_type & NLA_TYPE_MASK) == type)
            return payload;
    }
    return (struct bytes){0};
}

static struct bytes attribute(struct bytes run, unsigned type)
{
    return next_attribute(&run, type);
}

static bool is_text(struct bytes payload, const char *text)
{
    return payload.length > strlen(text) && memcmp(payload.data, text, strlen(text) + 1) == 0;
}

/* A rule for a virtual interface redirects to the outbound port too, but none of the pod's own. */
static bool tests_input_interface(struct bytes name, struct bytes data)
{
    struct bytes key = attribute(data, NFTA_META_KEY);
    return is_text(name, "meta") && key.length == sizeof(uint32_t) &&
           ntohl(*(const uint32_t *)key.data) == NFT_META_IIFNAME;
}

static void note_own_rule(struct capture_survey *found, struct bytes comment)
{
    size_t length = sizeof found->stamp - 1;
    const uint8_t *stamp = comment.data ? memmem(comment.data, comment.length, CAPTURE_STAMP_PREFIX,
                                                 strlen(CAPTURE_STAMP_PREFIX))
                                        : NULL;
    found->has_table = true;
    if (stamp && stamp + length <= comment.data + comment.length)
        memcpy(found->stamp, stamp, length);
}

static void on_rule(const struct surveyor *surveyor, struct bytes message)
{
    if (message.length < sizeof(struct nfgenmsg))
        return;
    int family = ((const struct nfgenmsg *)message.data)->nfgen_family;
    if (family != NFPROTO_INET && family != (surveyor->v4 ? NFPROTO_IPV4 : NFPROTO_IPV6))
        return;
    struct bytes rule = {message.data + sizeof(struct nfgenmsg),
                         message.length - sizeof(struct nfgenmsg)};
    if (family == NFPROTO_INET && is_text(attribute(rule, NFTA_RULE_TABLE), "hboned"))
        note_own_rule(surveyor->found, attribute(rule, NFTA_RULE_USERDATA));
    struct bytes expressions = attribute(rule, NFTA_RULE_EXPRESSIONS);
    struct bytes loaded = {0}; /* the constant that a redirect takes its port from */
    for (struct bytes item; (item = next_attribute(&expressions, NFTA_LIST_ELEM)).data;) {
        struct bytes name = attribute(item, NFTA_EXPR_NAME);
        struct bytes data = attribute(item, NFTA_EXPR_DATA);
        if (tests_input_interface(name, data))
            return;
        if (is_text(name, "immediate"))
            loaded = attribute(attribute(data, NFTA_IMMEDIATE_DATA), NFTA_DATA_VALUE);
        else if (is_text(name, "redir"))
            note_redirect(surveyor, loaded, 0);
        else if (is_text(name, "target") && is_text(attribute(data, NFTA_TARGET_NAME), "REDIRECT"))
            note_redirect_target(surveyor, attribute(data, NFTA_TARGET_INFO));
    }
}

static void on_route(const struct surveyor *surveyor, struct bytes message)
{
    surveyor->found->keeps_replies = message.length >= sizeof(struct rtmsg) &&
                                     ((const struct rtmsg *)message.data)->rtm_type == RTN_LOCAL;
}

typedef void reply_reader(const struct surveyor *surveyor, struct bytes message);

static int read_replies(int fd, reply_reader *on_reply, const struct surveyor *surveyor)
{
    for (;;) {
        _Alignas(struct nlmsghdr) uint8_t replies[32 * KIB];
        ssize_t length = recv(fd, replies, sizeof replies, 0);
        if (length < 0)
            return errno;
        for (struct nlmsghdr *reply = (struct nlmsghdr *)replies; NLMSG_OK(reply, length);
             reply = NLMSG_NEXT(reply, length)) {
            if (reply->nlmsg_type == NLMSG_DONE || reply->nlmsg_type == NLMSG_ERROR)
                return -*(const int *)NLMSG_DATA(reply);
            on_reply(surveyor, (struct bytes){NLMSG_DATA(reply), NLMSG_PAYLOAD(reply, 0)});
        }
    }
}

/* Returns 0 or an errno value, as do the next three. */
static int ask_netlink(int protocol, const struct nlmsghdr *request, reply_reader *on_reply,
                       const struct surveyor *surveyor)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
    if (fd < 0)
        return errno;
    int cause =
        send(fd, request, request->nlmsg_len, 0) < 0 ? errno : read_replies(fd, on_reply, surveyor);
    close(fd);
    return cause;
}

static int survey_nftables(const struct surveyor *surveyor)
{
    struct {
        struct nlmsghdr header;
        struct nfgenmsg all_families;
    } request = {.header = {.nlmsg_len = sizeof request,
                            .nlmsg_type = NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETRULE,
                            .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP}};
    int cause = ask_netlink(NETLINK_NETFILTER, &request.header, on_rule, surveyor);
    return cause == EPROTONOSUPPORT || cause == EINVAL ? 0 : cause; /* the kernel has no nftables */
}

static int survey_route(const struct surveyor *surveyor)
{
    struct ip outside; /* the ranges for documentation */
    size_t length;
    ip_parse(surveyor->v4 ? "192.0.2.1" : "2001:db8::1", &outside);
    const uint8_t *bytes = ip_to_bytes(&outside, &length);
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr mark_header;
        uint32_t mark;
        struct rtattr destination_header;
        uint8_t destination[sizeof outside];
    } request = {
        .header = {.nlmsg_len = (uint32_t)(sizeof request - sizeof outside + length),
                   .nlmsg_type = RTM_GETROUTE,
                   .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK},
        .route = {.rtm_family = surveyor->v4 ? AF_INET : AF_INET6},
        .mark_header = {RTA_LENGTH(sizeof request.mark), RTA_MARK},
        .mark = CAPTURE_RETURN_MARK,
        .destination_header = {(unsigned short)RTA_LENGTH(length), RTA_DST},
    };
    memcpy(request.destination, bytes, length);
    int cause = ask_netlink(NETLINK_ROUTE, &request.header, on_route, surveyor);
    return cause == ENETUNREACH || cause == EHOSTUNREACH ? 0 : cause;
}

/* Asking for a table would create it, so look first. */
static bool has_legacy_nat(bool v4)
{
    FILE *names = fopen(v4 ? "/proc/thread-self/net/ip_tables_names"
                           : "/proc/thread-self/net/ip6_tables_names",
                        "re");
    bool found = false;
    for (char name[XT_TABLE_MAXNAMELEN + 1]; names && fgets(name, sizeof name, names);)
        found |= strcmp(name, "nat\n") == 0;
    if (names)
        fclose(names);
    return found;
}

static void read_legacy_entries(const struct surveyor *surveyor, const uint8_t *at, size_t size)
{
    for (const uint8_t *end = at + size; at < end;) {
        const struct ipt_entry *v4 = (const struct ipt_entry *)at;
        const struct ip6t_entry *v6 = (const struct ip6t_entry *)at;
        const struct xt_entry_target *target =
            (const void *)(at + (surveyor->v4 ? v4->target_offset : v6->target_offset));
        const char *input_interface = surveyor->v4 ? v4->ip.iniface : v6->ipv6.iniface;
        if (strcmp(target->u.user.name, "REDIRECT") == 0 && !*input_interface)
            note_redirect_target(
                surveyor, (struct bytes){target->data, target->u.target_size - sizeof *target});
        at += surveyor->v4 ? v4->next_offset : v6->next_offset;
    }
}

/* Both families have the same options, and the same headers before the entries. */
static int survey_legacy_iptables(const struct surveyor *surveyor)
{
    if (!has_legacy_nat(surveyor->v4))
        return 0;
    int level = surveyor->v4 ? IPPROTO_IP : IPPROTO_IPV6;
    int fd = socket(surveyor->v4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    struct ipt_getinfo info = {.name = "nat"};
    struct buffer table = {0};
    socklen_t length = sizeof info;
    bool read = getsockopt(fd, level, IPT_SO_GET_INFO, &info, &length) == 0 &&
                buffer_extend(&table, sizeof(struct ipt_get_entries) + info.size);
    if (read) {
        *(struct ipt_get_entries *)table.data = (struct ipt_get_entries){"nat", .size = info.size};
        length = (socklen_t)table.length;
        read = getsockopt(fd, level, IPT_SO_GET_ENTRIES, table.data, &length) == 0;
    }
    int cause = read ? 0 : errno;
    if (read)
        read_legacy_entries(surveyor, table.data + sizeof(struct ipt_get_entries), info.size);
    buffer_free(&table);
    close(fd);
    return cause;
}

bool capture_survey_take(bool v4, struct capture_survey *out, struct error *error)
{
    *out = (struct capture_survey){0};
    struct surveyor surveyor = {v4, out};
    int cause = survey_nftables(&surveyor);
    if (cause == 0)
        cause = survey_legacy_iptables(&surveyor);
    if (cause == 0)
        cause = survey_route(&surveyor);
    return cause == 0 ||
           error_set(error, "cannot read the rules: %s%s", strerror(cause),
                     cause == EPERM ? ". Run as root, or grant the NET_ADMIN capability" : "");
}
