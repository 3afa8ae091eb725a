/* The checks that need no pod. */
#include "base/file.h"
#include "cli/doctor/doctor.h"
#include "io/socket.h"
#include "process/confinement.h"

#include <inttypes.h>
#include <linux/netfilter_ipv4.h>
#include <sys/prctl.h>
#include <sys/timex.h>
#include <unistd.h>

enum {
    LEAST_DESCRIPTORS = 8192,
    LEAST_BACKLOG = 1024,
    NEARLY_FULL_PERCENT = 90,
};

void doctor_check_capabilities(struct findings *findings, uint64_t held, bool enters_namespaces)
{
    const char *cure = "Run as root, or add it to the container's capabilities or the unit's";
    bool has = held & CAPABILITY(CAP_NET_ADMIN);
    doctor_find(findings, grade_unless(has, GRADE_FAIL), "capabilities", cure,
                "NET_ADMIN, for marks and transparent sockets, is %s", has ? "held" : "missing");
    has = held & CAPABILITY(CAP_SYS_ADMIN);
    if (enters_namespaces)
        doctor_find(findings, grade_unless(has, GRADE_FAIL), "capabilities", cure,
                    "SYS_ADMIN, to enter pods' namespaces, is %s", has ? "held" : "missing");
}

static bool is_nearly_full(int64_t used, int64_t limit)
{
    return used * 100 >= limit * NEARLY_FULL_PERCENT;
}

void doctor_check_descriptors(struct findings *findings, int64_t open, int64_t limit)
{
    enum grade grade = is_nearly_full(open, limit)
                           ? GRADE_FAIL
                           : grade_unless(limit >= LEAST_DESCRIPTORS, GRADE_WARN);
    doctor_find(findings, grade, "limits",
                "Raise the hard limit: LimitNOFILE in the unit of hboned or the container runtime",
                "%" PRId64 " of %" PRId64 " descriptors are open", open, limit);
}

static void check_kernel_limits(struct findings *findings)
{
    int64_t backlog = file_read_number("/proc/sys/net/core/somaxconn");
    if (backlog >= 0)
        doctor_find(findings, grade_unless(backlog >= LEAST_BACKLOG, GRADE_WARN), "limits",
                    "Set the sysctl net.core.somaxconn to 4096",
                    "a listener can queue %" PRId64 " connections", backlog);
    int64_t tracked = file_read_number("/proc/sys/net/netfilter/nf_conntrack_count");
    int64_t most = file_read_number("/proc/sys/net/netfilter/nf_conntrack_max");
    if (tracked >= 0 && most > 0)
        doctor_find(findings, grade_unless(!is_nearly_full(tracked, most), GRADE_FAIL), "limits",
                    "Raise the sysctl net.netfilter.nf_conntrack_max",
                    "this namespace uses %" PRId64 " of the %" PRId64 " entries of conntrack",
                    tracked, most);
}

static void check_feature(struct findings *findings, bool present, const char *name,
                          const char *cure)
{
    doctor_find(findings, grade_unless(present, GRADE_FAIL), "kernel", cure, "%s: %s", name,
                present ? "present" : "missing");
}

void doctor_check_kernel(struct findings *findings)
{
    check_feature(findings, access("/proc/self/ns/net", F_OK) == 0, "network namespaces",
                  "Mount /proc, on a kernel with CONFIG_NET_NS");
    check_feature(findings, prctl(PR_GET_SECCOMP) >= 0, "seccomp",
                  "Use a kernel with CONFIG_SECCOMP_FILTER, or set systemCallFilter to false");
    int fd = socket_open(&PLACE_OWN, AF_INET, SOCK_STREAM);
    union socket_address name;
    socklen_t length = sizeof name;
    check_feature(findings,
                  getsockopt(fd, SOL_IP, SO_ORIGINAL_DST, &name, &length) == 0 || errno == ENOENT,
                  "connection tracking", "Load the module nf_conntrack");
    length = sizeof name;
    check_feature(findings, getsockopt(fd, SOL_IP, IP_TRANSPARENT, &name, &length) == 0,
                  "transparent sockets", "Use a Linux kernel, or set originalSource to false");
    file_close(fd);
    check_kernel_limits(findings);
}

void doctor_check_clock(struct findings *findings)
{
    int state = adjtimex(&(struct timex){0}); /* with no modes, it only reads */
    bool synchronised = state >= 0 && state != TIME_ERROR;
    doctor_find(findings, grade_unless(synchronised, GRADE_WARN), "clock",
                "Run an NTP client on the machine: peers judge certificates by their own clocks",
                "the kernel %s that the clock is synchronised",
                synchronised ? "says" : "does not say");
}
