#include "capture/install.h"

#include "base/file.h"
#include "capture/rules.h"
#include "io/netlink.h"

#include <net/if.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The kernel's headers give way to libc's only if those come first. */
#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>

#define DELETE_TABLE "table inet hboned\ndelete table inet hboned\n"

enum {
    RULE_PRIORITY = 32764,
    RULE_MARK_MASK = 0xfff,
    LOOPBACK_INDEX = 1, /* in every namespace */
};

/* A pod's is istio-cni's. On a host, a number as round as that may well be in use. */
static const uint32_t routing_tables[] = {[SITE_POD] = 100, [SITE_HOST] = 15008};

/* `streams` are its stdin, stdout and stderr. Returns 0 or an errno value. */
static int spawn(const char *const *words, const int streams[3], int *status)
{
    char *environment[] = {NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;
    int cause = 0;
    posix_spawn_file_actions_init(&actions);
    for (int i = STDIN_FILENO; cause == 0 && i <= STDERR_FILENO; i++)
        cause = posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    if (cause == 0)
        cause = posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environment);
    posix_spawn_file_actions_destroy(&actions);
    return cause == 0 && waitpid(child, status, 0) < 0 ? errno : cause;
}

static bool read_output(int fd, struct buffer *out)
{
    struct stat status;
    uint8_t *room = fstat(fd, &status) == 0 ? buffer_extend(out, (size_t)status.st_size) : NULL;
    return room && pread(fd, room, (size_t)status.st_size, 0) == status.st_size;
}

static bool report_complaint(const char *const *words, int fd, struct error *error)
{
    char said[400] = "";
    UNUSED ssize_t length = pread(fd, said, sizeof said - 1, 0);
    return error_set(error, "nft %s %s failed: %.*s", words[1], words[2], (int)strcspn(said, "\n"),
                     said);
}

/* Runs nft with `input`, and appends what it prints to `output`, unless that is NULL. */
static bool run_nft(const char *const *words, const char *input, struct buffer *output,
                    struct error *error)
{
    int streams[3];
    int cause = 0;
    int status = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++)
        if ((streams[i] = memfd_create("nft", MFD_CLOEXEC)) < 0)
            cause = errno;
    if (cause == 0 &&
        pwrite(streams[STDIN_FILENO], input, strlen(input), 0) != (ssize_t)strlen(input))
        cause = ENOMEM;
    if (cause == 0)
        cause = spawn(words, streams, &status);
    if (cause == 0 && output && !read_output(streams[STDOUT_FILENO], output))
        cause = ENOMEM;
    bool good = cause == 0
                    ? status == 0 || report_complaint(words, streams[STDERR_FILENO], error)
                    : error_set(error, "cannot run nft: %s%s", strerror(cause),
                                cause == ENOENT ? ". Install nftables, and put it on PATH" : "");
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++)
        file_close(streams[i]);
    return good;
}

static bool load_script(const char *script, struct error *error)
{
    return run_nft((const char *const[]){"nft", "-f", "-", NULL}, script, NULL, error);
}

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

static bool set_rule(uint8_t family, uint32_t table, bool wanted, struct error *error)
{
    struct fib_rule_hdr rule = {family, .action = FR_ACT_TO_TBL};
    union netlink_request room;
    struct nlmsghdr *request =
        netlink_begin(&room, wanted ? RTM_NEWRULE : RTM_DELRULE,
                      NLM_F_ACK | (wanted ? NLM_F_CREATE | NLM_F_EXCL : 0), &rule, sizeof rule);
    mnl_attr_put_u32(request, FRA_PRIORITY, RULE_PRIORITY);
    mnl_attr_put_u32(request, FRA_FWMARK, CAPTURE_RETURN_MARK);
    mnl_attr_put_u32(request, FRA_FWMASK, RULE_MARK_MASK);
    mnl_attr_put_u32(request, FRA_TABLE, table);
    mnl_attr_put_u8(request, FRA_PROTOCOL, wanted ? RTPROT_KERNEL : RTPROT_UNSPEC);
    return change(request, "the routing rule for replies", error);
}

bool capture_install(enum capture_site site, const char *script, struct error *error)
{
    uint32_t table = routing_tables[site];
    /* /proc/sys/net shows the namespace of whoever opens it. */
    bool has_ipv6 = file_read_number("/proc/sys/net/ipv6/conf/lo/disable_ipv6") == 0;
    return load_script(script, error) && raise_loopback(error) &&
           set_route(AF_INET, table, true, error) && set_rule(AF_INET, table, true, error) &&
           (!has_ipv6 ||
            (set_route(AF_INET6, table, true, error) && set_rule(AF_INET6, table, true, error)));
}

/* The routes go first: by that, a keeper tells this from a flush of the firewall. */
bool capture_remove(enum capture_site site, struct error *error)
{
    uint32_t table = routing_tables[site];
    return set_rule(AF_INET, table, false, error) && set_route(AF_INET, table, false, error) &&
           (access("/proc/sys/net/ipv6", F_OK) != 0 ||
            (set_rule(AF_INET6, table, false, error) &&
             set_route(AF_INET6, table, false, error))) &&
           load_script(DELETE_TABLE, error);
}

bool capture_list(struct buffer *out, struct error *error)
{
    static const char *const words[] = {"nft",  "--stateless", "list", "table",
                                        "inet", "hboned",      NULL};
    buffer_append_text(out, DELETE_TABLE);
    return run_nft(words, "", out, error);
}

void capture_print(enum capture_site site, const char *script)
{
    printf("%s\n# And for each FAMILY that is on, -4 and -6:\n"
           "#   ip FAMILY route replace local default dev lo table %u protocol kernel\n"
           "#   ip FAMILY rule add priority %d fwmark %#x/%#x lookup %u protocol kernel\n",
           script, routing_tables[site], RULE_PRIORITY, CAPTURE_RETURN_MARK, RULE_MARK_MASK,
           routing_tables[site]);
}
