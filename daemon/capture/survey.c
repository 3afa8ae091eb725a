#include "capture/survey.h"

#include "io/netlink.h"
#include "mesh/route/route.h"

#include <net/if.h>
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

/* `holder` has the port, big-endian, at `offset`. */
static void note_redirect(const struct surveyor *surveyor, const uint8_t *holder, size_t length,
                          size_t offset)
{
    int port = length >= offset + sizeof(uint16_t) ? holder[offset] << 8 | holder[offset + 1] : 0;
    surveyor->found->redirects_outbound |= port == PORT_OUTBOUND;
    surveyor->found->redirects_inbound |= port == PORT_PLAINTEXT;
}

/* In the options of iptables' REDIRECT. */
static size_t port_offset(const struct surveyor *surveyor)
{
    return surveyor->v4 ? offsetof(struct nf_nat_ipv4_multi_range_compat, range[0].min)
                        : offsetof(struct nf_nat_range, min_proto);
}

static bool is_text(const struct nlattr *attribute, const char *text)
{
    return attribute && mnl_attr_validate(attribute, MNL_TYPE_NUL_STRING) == 0 &&
           strcmp(mnl_attr_get_str(attribute), text) == 0;
}

static void note_own_rule(struct capture_survey *found, const struct nlattr *comment)
{
    size_t length = sizeof found->stamp - 1;
    const char *stamp = comment ? memmem(comment, comment->nla_len, CAPTURE_STAMP_PREFIX,
                                         strlen(CAPTURE_STAMP_PREFIX))
                                : NULL;
    found->has_table = true;
    if (stamp && stamp + length <= (const char *)comment + comment->nla_len)
        memcpy(found->stamp, stamp, length);
}

static void read_expressions(const struct surveyor *surveyor, const struct nlattr *expressions)
{
    const struct nlattr *loaded = NULL; /* the constant that a redirect takes its port from */
    const struct nlattr *item = NULL;
    mnl_attr_for_each_nested (item, expressions) {
        const struct nlattr *name = netlink_find_in(item, NFTA_EXPR_NAME);
        const struct nlattr *data = netlink_find_in(item, NFTA_EXPR_DATA);
        const struct nlattr *key =
            is_text(name, "meta") ? netlink_find_in(data, NFTA_META_KEY) : NULL;
        const struct nlattr *options =
            is_text(name, "target") ? netlink_find_in(data, NFTA_TARGET_INFO) : NULL;
        /* A virtual interface's rule redirects to the outbound port too, but none of the pod's own.
         */
        if (key && ntohl(mnl_attr_get_u32(key)) == NFT_META_IIFNAME)
            return;
        if (is_text(name, "immediate"))
            loaded = netlink_find_in(netlink_find_in(data, NFTA_IMMEDIATE_DATA), NFTA_DATA_VALUE);
        else if (loaded && is_text(name, "redir"))
            note_redirect(surveyor, mnl_attr_get_payload(loaded), mnl_attr_get_payload_len(loaded),
                          0);
        else if (options && is_text(netlink_find_in(data, NFTA_TARGET_NAME), "REDIRECT"))
            note_redirect(surveyor, mnl_attr_get_payload(options),
                          mnl_attr_get_payload_len(options), port_offset(surveyor));
    }
}

static void on_rule(const struct nlmsghdr *reply, void *context)
{
    const struct surveyor *surveyor = context;
    const struct nfgenmsg *rule = mnl_nlmsg_get_payload(reply);
    bool is_inet = rule->nfgen_family == NFPROTO_INET;
    if (is_inet && is_text(netlink_find(reply, sizeof *rule, NFTA_RULE_TABLE), "hboned"))
        note_own_rule(surveyor->found, netlink_find(reply, sizeof *rule, NFTA_RULE_USERDATA));
    const struct nlattr *expressions = netlink_find(reply, sizeof *rule, NFTA_RULE_EXPRESSIONS);
    if (expressions &&
        (is_inet || rule->nfgen_family == (surveyor->v4 ? NFPROTO_IPV4 : NFPROTO_IPV6)))
        read_expressions(surveyor, expressions);
}

static void on_route(const struct nlmsghdr *reply, void *found)
{
    const struct rtmsg *route = mnl_nlmsg_get_payload(reply);
    ((struct capture_survey *)found)->keeps_replies = route->rtm_type == RTN_LOCAL;
}

/* Each survey returns 0 or an errno value. */
static int survey_nftables(struct surveyor *surveyor)
{
    const struct nfgenmsg all_families = {0};
    int cause = netlink_ask(NETLINK_NETFILTER,
                            netlink_begin(&(union netlink_request){0},
                                          NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETRULE, NLM_F_DUMP,
                                          &all_families, sizeof all_families),
                            on_rule, surveyor);
    return cause == EPROTONOSUPPORT || cause == EINVAL ? 0 : cause; /* the kernel has no nftables */
}

static int survey_route(const struct surveyor *surveyor)
{
    struct ip outside; /* the ranges for documentation */
    size_t length;
    ip_parse(surveyor->v4 ? "192.0.2.1" : "2001:db8::1", &outside);
    const uint8_t *bytes = ip_to_bytes(&outside, &length);
    struct rtmsg route = {.rtm_family = surveyor->v4 ? AF_INET : AF_INET6};
    union netlink_request room;
    struct nlmsghdr *request = netlink_begin(&room, RTM_GETROUTE, 0, &route, sizeof route);
    mnl_attr_put_u32(request, RTA_MARK, CAPTURE_RETURN_MARK);
    mnl_attr_put(request, RTA_DST, length, bytes);
    int cause = netlink_ask(NETLINK_ROUTE, request, on_route, surveyor->found);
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
            note_redirect(surveyor, target->data, target->u.target_size - sizeof *target,
                          port_offset(surveyor));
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
