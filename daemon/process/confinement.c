#include "process/confinement.h"

#include "base/address.h"
#include "process/refused_calls.h"
#include "settings/settings.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/nsfs.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    SOCKET_TYPE_MASK = 0xf,
    FIRST_FIREWALL_OPTION = 64, /* iptables changes its rules by setsockopt, from here on */
};

static struct __user_cap_header_struct this_thread = {.version = _LINUX_CAPABILITY_VERSION_3};

uint64_t confinement_capabilities(void)
{
    struct __user_cap_data_struct halves[_LINUX_CAPABILITY_U32S_3] = {0};
    syscall(SYS_capget, &this_thread, halves);
    return (uint64_t)halves[1].effective << 32 | halves[0].effective;
}

static bool has_reserved_port(const char *listener)
{
    char host[sizeof(struct address_text)];
    uint16_t port;
    return address_split(listener, host, sizeof host, &port) && port < IPPORT_RESERVED;
}

static uint64_t capabilities_in_use(uint64_t held, bool from_file)
{
    /* Either allows transparent sockets, and since Linux 5.17 marks. */
    uint64_t used = CAPABILITY(held & CAPABILITY(CAP_NET_ADMIN) ? CAP_NET_ADMIN : CAP_NET_RAW);
    if (!settings.dedicated)
        used |= CAPABILITY(CAP_SYS_ADMIN);
    /* Any reload may name another user's key, or a namespace as /proc/PID/ns/net. */
    if (from_file)
        used |= CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_SYS_PTRACE);
    if (has_reserved_port(settings.dns_address) || has_reserved_port(settings.admin_address) ||
        has_reserved_port(settings.stats_address) || has_reserved_port(settings.readiness_address))
        used |= CAPABILITY(CAP_NET_BIND_SERVICE);
    return held & used;
}

bool confinement_drop_privileges(bool from_file, struct error *error)
{
    uint32_t kept = (uint32_t)capabilities_in_use(confinement_capabilities(), from_file);
    struct __user_cap_data_struct halves[_LINUX_CAPABILITY_U32S_3] = {
        {.effective = kept, .permitted = kept}};
    /* The limit alone would not stop a dump into a pipe, such as systemd-coredump's. */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0}) != 0 || prctl(PR_SET_DUMPABLE, 0L) != 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) != 0 ||
        syscall(SYS_capset, &this_thread, halves) != 0)
        return error_set(error, "cannot drop privileges: %s", strerror(errno));
    return true;
}

/* Names that an architecture lacks are passed over by libseccomp. */
/* clang-format off */
static const char *const free_calls[] = {
    /* Descriptors and events */
    "read", "readv", "pread64", "write", "writev", "lseek", "close", "fcntl", "dup", "dup2", "dup3",
    "poll", "ppoll", "epoll_create1", "epoll_ctl", "epoll_wait", "epoll_pwait", "eventfd2",
    "timerfd_create", "timerfd_settime",
    /* Sockets */
    "bind", "listen", "accept4", "connect", "shutdown", "getsockname", "getpeername", "getsockopt",
    "sendto", "sendmsg", "recvfrom", "recvmsg",
    /* Reading and watching files */
    "stat", "lstat", "fstat", "newfstatat", "statx", "fstatfs", "access", "faccessat", "faccessat2",
    "readlink", "readlinkat", "getdents64", "getcwd", "inotify_init1", "inotify_add_watch",
    "inotify_rm_watch",
    /* The files of Unix sockets */
    "rename", "renameat", "renameat2", "unlink", "unlinkat", "chmod", "fchmod", "fchmodat", "umask",
    /* Memory, threads and signals */
    "brk", "munmap", "mremap", "madvise", "futex", "sched_yield", "sched_getaffinity",
    "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall", "exit",
    "exit_group",
    /* libev reaps children, which for a container's process 1 include every orphan */
    "wait4",
    /* Time, and facts about the process */
    "clock_gettime", "gettimeofday", "time", "clock_nanosleep", "nanosleep", "getrandom", "getpid",
    "gettid", "getuid", "geteuid", "getgid", "getegid", "uname", "sysinfo", "getrlimit",
    "getrusage", "capget",
#ifdef SANITIZED
    /* The leak check stops the threads from a process of its own; reports are symbolized. */
    "clone", "ptrace", "getppid", "getdents", "prctl", "pipe", "pipe2",
    /* ThreadSanitizer has a thread of its own, which may first run after the filter is set. */
    "rseq", "set_robust_list",
#endif
};
/* clang-format on */

#define IS(argument, value)                                                                        \
    {                                                                                              \
        argument, SCMP_CMP_EQ, value, 0                                                            \
    }
#define BELOW(argument, value)                                                                     \
    {                                                                                              \
        argument, SCMP_CMP_LT, value, 0                                                            \
    }
#define MASKED(argument, mask, value)                                                              \
    {                                                                                              \
        argument, SCMP_CMP_MASKED_EQ, mask, value                                                  \
    }

/* A call is allowed if all the conditions of any one of its rows hold. */
static const struct limited_call {
    const char *name;
    struct scmp_arg_cmp conditions[2];
} limited_calls[] = {
    {"setns", {IS(1, CLONE_NEWNET)}},
    {"open", {MASKED(1, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)}},
    {"openat", {MASKED(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)}},
    {"mmap", {MASKED(2, PROT_EXEC, 0)}},
    {"mprotect", {MASKED(2, PROT_EXEC, 0)}},
    {"socket", {IS(0, AF_UNIX)}},
    {"socket", {IS(0, AF_INET), MASKED(1, SOCKET_TYPE_MASK, SOCK_STREAM)}},
    {"socket", {IS(0, AF_INET), MASKED(1, SOCKET_TYPE_MASK, SOCK_DGRAM)}},
    {"socket", {IS(0, AF_INET6), MASKED(1, SOCKET_TYPE_MASK, SOCK_STREAM)}},
    {"socket", {IS(0, AF_INET6), MASKED(1, SOCKET_TYPE_MASK, SOCK_DGRAM)}},
    {"socketpair", {IS(0, AF_UNIX)}},
    {"setsockopt", {IS(1, SOL_SOCKET)}},
    {"setsockopt", {IS(1, IPPROTO_TCP)}},
    {"setsockopt", {IS(1, IPPROTO_IP), BELOW(2, FIRST_FIREWALL_OPTION)}},
    {"setsockopt", {IS(1, IPPROTO_IPV6), BELOW(2, FIRST_FIREWALL_OPTION)}},
    {"setsockopt", {IS(1, IPPROTO_IPV6), IS(2, IPV6_TCLASS)}},
    {"ioctl", {IS(1, FIONREAD)}},
    {"ioctl", {IS(1, FIONBIO)}},
    {"ioctl", {IS(1, SIOCOUTQ)}},
    {"ioctl", {IS(1, SIOCOUTQNSD)}},
    {"ioctl", {IS(1, SIOCGIFINDEX)}}, /* a name server's scope, by name or by number */
    {"ioctl", {IS(1, SIOCGIFNAME)}},
    {"ioctl", {IS(1, TCGETS)}}, /* stdio asks whether a device is a terminal */
    {"ioctl", {IS(1, NS_GET_NSTYPE)}},
    {"prlimit64", {IS(0, 0), IS(2, 0)}},
#ifndef SANITIZED
    {"prctl", {IS(0, PR_GET_NAME)}},
#endif
};

/* These two return 0 or a negative errno value, as libseccomp does. */

/* Resolvers ask netlink about interfaces, and do without. It could also change the firewall, so
 * netfilter is open only to a DNS proxy, which has no other way to learn where a datagram went. */
static int add_netlink_rules(scmp_filter_ctx filter)
{
    bool asks_conntrack = settings.dns_enabled && settings.dns_follows_pod;
    int result = 0;
    for (int protocol = 0; result == 0 && protocol < MAX_LINKS; protocol++) {
        bool is_allowed =
            protocol == NETLINK_SOCK_DIAG || (protocol == NETLINK_NETFILTER && asks_conntrack);
        result = seccomp_rule_add(
            filter, is_allowed ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EAFNOSUPPORT), SCMP_SYS(socket), 2,
            SCMP_A0(SCMP_CMP_EQ, AF_NETLINK), SCMP_A2(SCMP_CMP_EQ, (scmp_datum_t)protocol));
    }
    return result;
}

static int add_rules(scmp_filter_ctx filter)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < ARRAY_LENGTH(free_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW,
                                  seccomp_syscall_resolve_name(free_calls[i]), 0);
    for (size_t i = 0; result == 0 && i < ARRAY_LENGTH(limited_calls); i++) {
        const struct limited_call *call = &limited_calls[i];
        result =
            seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(call->name),
                                   call->conditions[1].op ? 2 : 1, call->conditions);
    }
    if (result == 0)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(tgkill), 1,
                                  SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid()));
    /* For the two files of source/ca/kept_credential.h, which are open already. */
    if (result == 0 && settings.identity_folder[0])
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ftruncate), 0);
    if (result == 0 && settings.identity_folder[0])
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fdatasync), 0);
    if (result == 0)
        result = add_netlink_rules(filter);
    /* glibc starts a thread with every signal blocked, and a blocked SIGSYS kills. */
    if (result == 0)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
#ifndef SANITIZED
    if (result == 0)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EAGAIN), SCMP_SYS(clone), 0);
#endif
    return result;
}

bool confinement_filter_system_calls(struct error *error)
{
    refused_calls_start();
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);
    int result = filter ? seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) : -ENOMEM;
    if (result == 0)
        result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    if (result == 0)
        result = seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
    if (result == 0)
        result = add_rules(filter);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return result == 0 ||
           error_set(error,
                     "cannot filter system calls: %s. Use a kernel with seccomp filters, or set "
                     "systemCallFilter (HBONED_SYSTEM_CALL_FILTER) to false",
                     strerror(-result));
}
