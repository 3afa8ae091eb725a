#include "capture/routes.h"

#include "base/file.h"
#include "capture/rules.h"
#include "io/netlink.h"

#include <net/if.h>
#include <unistd.h>

/* The kernel's headers give way to libc's only if those come first. */
#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>

enum {
    USUAL_PRIORITY = 32764, /* istio-cni's */
    LOOPBACK_INDEX = 1,     /* in every namespace */
    MOST_COPIES = 16,
};

/* A pod's is istio-cni's. On a host, a number as round as that may well be in use. */
static const uint32_t routing_tables[] = {[SITE_POD] = 100, [SITE_HOST] = 15008};

/* A change that has been made before is no failure. */
static bool change(const struct nlmsghdr *request, const char *what, struct error *error)
{
    int cause = netlink_ask(NETLINK_ROUTE, request, NULL, NULL);
    bool is_done =
        request->nlmsg_flags & NLM_F_CREATE ? cause == EEXIST : cause == ENOENT || cause == ESRCH;
    return cause == 0 || is_done || error_set(error, "cannot change %s: %s", what, strerror(cause));
}

static bool raise_loopback(struct error *error)
{
    struct ifinfomsg link = {
        .ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    union netlink_request room;
    return change(netlink_begin(&room, RTM_NEWLINK, NLM_F_ACK, &link, sizeof link),
                  "the loopback interface", error);
}

/* systemd-networkd deletes rules and routes that it did not make, unless their protocol is the
 * kernel's. A deletion names no protocol, and so matches any. */

static bool set_route(uint8_t family, uint32_t table, bool wanted, struct error *error)
{
    struct rtmsg route = {family, .rtm_protocol = wanted ? RTPROT_KERNEL : RTPROT_UNSPEC,
                          .rtm_scope = RT_SCOPE_HOST, .rtm_type = RTN_LOCAL};
    union netlink_request room;
    struct nlmsghdr *request = netlink_begin(
        &room, wanted ? RTM_NEWROUTE : RTM_DELROUTE,
        NLM_F_ACK | (wanted ? NLM_F_CREATE | NLM_F_REPLACE : 0), &route, sizeof route);
    mnl_attr_put_u32(request, RTA_TABLE, table);
    mnl_attr_put_u32(request, RTA_OIF, LOOPBACK_INDEX);
    return change(request, "the route for replies", error);
}

static bool set_rule(uint8_t family, uint32_t table, uint32_t priority, bool wanted,
                     struct error *error)
{
    struct fib_rule_hdr rule = {family, .action = FR_ACT_TO_TBL};
    union netlink_request room;
    struct nlmsghdr *request =
        netlink_begin(&room, wanted ? RTM_NEWRULE : RTM_DELRULE,
                      NLM_F_ACK | (wanted ? NLM_F_CREATE | NLM_F_EXCL : 0), &rule, sizeof rule);
    mnl_attr_put_u32(request, FRA_PRIORITY, priority);
    mnl_attr_put_u32(request, FRA_FWMARK, CAPTURE_RETURN_MARK);
    mnl_attr_put_u32(request, FRA_FWMASK, CAPTURE_MARK_MASK);
    mnl_attr_put_u32(request, FRA_TABLE, table);
    mnl_attr_put_u8(request, FRA_PROTOCOL, wanted ? RTPROT_KERNEL : RTPROT_UNSPEC);
    return change(request, "the routing rule for replies", error);
}

struct rule_census {
    uint32_t table;
    uint32_t best;              /* the priority that ours should have, at most */
    uint32_t ours[MOST_COPIES]; /* in order */
    size_t count;
};

static uint32_t number_in(const struct nlmsghdr *rule, uint16_t type)
{
    const struct nlattr *attribute = netlink_find(rule, sizeof(struct fib_rule_hdr), type);
    return attribute ? mnl_attr_get_u32(attribute) : 0;
}

static void on_rule(const struct nlmsghdr *rule, void *context)
{
    struct rule_census *census = context;
    uint32_t priority = number_in(rule, FRA_PRIORITY);
    uint32_t table = number_in(rule, FRA_TABLE);
    if (table == census->table && number_in(rule, FRA_FWMARK) == CAPTURE_RETURN_MARK) {
        if (census->count < MOST_COPIES)
            census->ours[census->count++] = priority;
    } else if (table != RT_TABLE_LOCAL) {
        census->best = MIN(census->best, MAX(priority, 2) - 1);
    }
}

enum rule_wish {
    RULE_PRESENT,
    RULE_FIRST_IF_PRESENT,
    RULE_ABSENT,
};

/* A new copy is there before the old one goes. */
static bool arrange_rule(uint8_t family, uint32_t table, enum rule_wish wish, struct error *error)
{
    struct rule_census census = {table, USUAL_PRIORITY, .count = 0};
    struct fib_rule_hdr all = {.family = family};
    union netlink_request room;
    int cause =
        netlink_ask(NETLINK_ROUTE, netlink_begin(&room, RTM_GETRULE, NLM_F_DUMP, &all, sizeof all),
                    on_rule, &census);
    if (cause != 0)
        return error_set(error, "cannot read the routing rules: %s", strerror(cause));
    bool wanted = wish == RULE_PRESENT || (wish == RULE_FIRST_IF_PRESENT && census.count > 0);
    bool first_stays = wanted && census.count > 0 && census.ours[0] <= census.best;
    bool good = !wanted || first_stays || set_rule(family, table, census.best, true, error);
    for (size_t i = first_stays; good && i < census.count; i++)
        good = set_rule(family, table, census.ours[i], false, error);
    return good;
}

/* /proc/sys/net shows the namespace of whoever opens it. */
static bool has_ipv6(void)
{
    return file_read_number("/proc/sys/net/ipv6/conf/lo/disable_ipv6") == 0;
}

bool routes_install(enum capture_site site, struct error *error)
{
    uint32_t table = routing_tables[site];
    return raise_loopback(error) && set_route(AF_INET, table, true, error) &&
           arrange_rule(AF_INET, table, RULE_PRESENT, error) &&
           (!has_ipv6() || (set_route(AF_INET6, table, true, error) &&
                            arrange_rule(AF_INET6, table, RULE_PRESENT, error)));
}

bool routes_remove(enum capture_site site, struct error *error)
{
    uint32_t table = routing_tables[site];
    return arrange_rule(AF_INET, table, RULE_ABSENT, error) &&
           set_route(AF_INET, table, false, error) &&
           (access("/proc/sys/net/ipv6", F_OK) != 0 ||
            (arrange_rule(AF_INET6, table, RULE_ABSENT, error) &&
             set_route(AF_INET6, table, false, error)));
}

bool routes_keep_first(enum capture_site site, struct error *error)
{
    uint32_t table = routing_tables[site];
    return arrange_rule(AF_INET, table, RULE_FIRST_IF_PRESENT, error) &&
           (!has_ipv6() || arrange_rule(AF_INET6, table, RULE_FIRST_IF_PRESENT, error));
}

int routes_watch_open(void)
{
    struct sockaddr_nl name = {.nl_family = AF_NETLINK,
                               .nl_groups =
                                   1U << (RTNLGRP_IPV4_RULE - 1) | 1U << (RTNLGRP_IPV6_RULE - 1)};
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&name, sizeof name) == 0)
        return fd;
    file_close(fd);
    return -1;
}

void routes_print(enum capture_site site)
{
    printf("# And for each FAMILY that is on, -4 and -6, with a lower priority if another rule has "
           "one:\n"
           "#   ip FAMILY route replace local default dev lo table %u protocol kernel\n"
           "#   ip FAMILY rule add priority %d fwmark %#x/%#x lookup %u protocol kernel\n",
           routing_tables[site], USUAL_PRIORITY, CAPTURE_RETURN_MARK, CAPTURE_MARK_MASK,
           routing_tables[site]);
}
