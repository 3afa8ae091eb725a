#include "process/call_filter.h"

#include "process/refused_calls.h"
#include "process/sanitizer.h"
#include "settings/settings.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/nsfs.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    SOCKET_TYPE_MASK = 0xf,
    FIRST_FIREWALL_OPTION = 64, /* iptables changes its rules by setsockopt, from here on */
    FILTER_BOTH = FILTER_KEEPER | FILTER_CARRIER,
    FILTER_ALL = FILTER_BOTH | FILTER_ORIGIN_FINDER,
};

/* Names that an architecture lacks are passed over by libseccomp. */
/* clang-format off */
static const char *const calls_of_both[] = {
    /* Descriptors and events */
    "read", "readv", "pread64", "write", "writev", "lseek", "close", "fstat", "getdents64", "dup2",
    "dup3", "poll", "ppoll", "epoll_create1", "epoll_ctl", "epoll_wait", "epoll_pwait", "eventfd2",
    /* Sockets that it has */
    "bind", "accept4", "connect", "shutdown", "getsockname", "getpeername", "getsockopt", "sendto",
    "sendmsg", "recvfrom", "recvmsg",
    /* Memory, threads and signals */
    "brk", "munmap", "mremap", "madvise", "futex", "sched_yield", "sched_getaffinity",
    "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall", "exit",
    "exit_group",
    /* Time, and facts about the process */
    "clock_gettime", "gettimeofday", "time", "clock_nanosleep", "nanosleep", "getrandom", "getpid",
    "gettid", "getuid", "geteuid", "getgid", "getegid", "uname", "sysinfo", "getrlimit",
    "getrusage", "capget",
    NULL,
};

static const char *const keepers_calls[] = {
    "fcntl", "dup", "timerfd_create", "timerfd_settime", "listen",
    /* Reading and watching files */
    "stat", "lstat", "newfstatat", "statx", "fstatfs", "access", "faccessat", "faccessat2",
    "readlink", "readlinkat", "getcwd", "inotify_init1", "inotify_add_watch", "inotify_rm_watch",
    /* The files of Unix sockets */
    "rename", "renameat", "renameat2", "unlink", "unlinkat", "chmod", "fchmod", "fchmodat", "umask",
    /* libev reaps children, which for a container's process 1 include every orphan */
    "wait4",
    NULL,
};

static const char *const origin_finders_calls[] = {
    "poll", "ppoll", "recvmsg", "recvfrom", "sendto", "close", "brk", "munmap", "madvise",
    "clock_gettime", "restart_syscall", "exit_group",
    NULL,
};

/* Libraries look for files of their own and do without, so to a carrier these fail in silence. */
static const char *const calls_with_paths[] = {
    "open", "openat", "stat", "lstat", "newfstatat", "statx", "access", "faccessat", "faccessat2",
    "readlink", "readlinkat",
    NULL,
};

/* For the two files of source/ca/kept_credential.h, which are open already. */
static const char *const calls_for_kept_credentials[] = {"ftruncate", "fdatasync", NULL};

/* The leak check stops the threads from a process of its own, and reports are symbolized.
 * ThreadSanitizer has a thread of its own, which may first run after the filter is set. */
static const char *const sanitizers_calls[] = {
    "clone", "ptrace", "getppid", "getdents", "prctl", "pipe", "pipe2", "wait4", "rseq",
    "set_robust_list",
    NULL,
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
    unsigned processes;
    const char *name;
    struct scmp_arg_cmp conditions[2];
} limited_calls[] = {
    {FILTER_ALL, "mmap", {MASKED(2, PROT_EXEC, 0)}},
    {FILTER_BOTH, "mprotect", {MASKED(2, PROT_EXEC, 0)}},
    {FILTER_BOTH, "setsockopt", {IS(1, SOL_SOCKET)}},
    {FILTER_BOTH, "setsockopt", {IS(1, IPPROTO_TCP)}},
    {FILTER_BOTH, "setsockopt", {IS(1, IPPROTO_IP), BELOW(2, FIRST_FIREWALL_OPTION)}},
    {FILTER_BOTH, "setsockopt", {IS(1, IPPROTO_IPV6), BELOW(2, FIRST_FIREWALL_OPTION)}},
    {FILTER_BOTH, "setsockopt", {IS(1, IPPROTO_IPV6), IS(2, IPV6_TCLASS)}},
    {FILTER_BOTH, "ioctl", {IS(1, FIONREAD)}},
    {FILTER_BOTH, "ioctl", {IS(1, FIONBIO)}},
    {FILTER_BOTH, "ioctl", {IS(1, SIOCOUTQ)}},
    {FILTER_BOTH, "ioctl", {IS(1, SIOCOUTQNSD)}},
    {FILTER_BOTH, "ioctl", {IS(1, TCGETS)}}, /* stdio asks whether a device is a terminal */
    {FILTER_BOTH, "prlimit64", {IS(0, 0), IS(2, 0)}},
    {FILTER_BOTH, "prctl", {IS(0, PR_GET_NAME)}},
    /* Not F_SETOWN, by which a descriptor can be made to signal any process. */
    {FILTER_CARRIER, "fcntl", {BELOW(1, F_SETFL + 1)}},
    {FILTER_CARRIER, "fcntl", {IS(1, F_DUPFD_CLOEXEC)}},
    {FILTER_KEEPER, "kill", {IS(1, SIGKILL)}},
    {FILTER_KEEPER | FILTER_ORIGIN_FINDER, "setns", {IS(1, CLONE_NEWNET)}},
    {FILTER_KEEPER, "open", {MASKED(1, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)}},
    {FILTER_KEEPER, "openat", {MASKED(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)}},
    {FILTER_KEEPER, "socket", {IS(0, AF_UNIX)}},
    {FILTER_KEEPER, "socket", {IS(0, AF_INET), MASKED(1, SOCKET_TYPE_MASK, SOCK_STREAM)}},
    {FILTER_KEEPER, "socket", {IS(0, AF_INET), MASKED(1, SOCKET_TYPE_MASK, SOCK_DGRAM)}},
    {FILTER_KEEPER, "socket", {IS(0, AF_INET6), MASKED(1, SOCKET_TYPE_MASK, SOCK_STREAM)}},
    {FILTER_KEEPER, "socket", {IS(0, AF_INET6), MASKED(1, SOCKET_TYPE_MASK, SOCK_DGRAM)}},
    {FILTER_KEEPER, "socketpair", {IS(0, AF_UNIX)}},
    {FILTER_KEEPER, "ioctl", {IS(1, NS_GET_NSTYPE)}},
    {FILTER_ORIGIN_FINDER, "socket", {IS(0, AF_NETLINK), IS(2, NETLINK_NETFILTER)}},
};

/* The rest return 0 or a negative errno value, as libseccomp does. */

static int add_calls(scmp_filter_ctx filter, uint32_t action, const char *const *names)
{
    int result = 0;
    for (; result == 0 && *names; names++)
        result = seccomp_rule_add(filter, action, seccomp_syscall_resolve_name(*names), 0);
    return result;
}

/* Other kinds of netlink could change the firewall or the routes. */
static int add_netlink_rules(scmp_filter_ctx filter)
{
    int result = 0;
    for (int protocol = 0; result == 0 && protocol < MAX_LINKS; protocol++) {
        result = seccomp_rule_add(
            filter, protocol == NETLINK_SOCK_DIAG ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EAFNOSUPPORT),
            SCMP_SYS(socket), 2, SCMP_A0(SCMP_CMP_EQ, AF_NETLINK),
            SCMP_A2(SCMP_CMP_EQ, (scmp_datum_t)protocol));
    }
    return result;
}

static int add_keepers_rules(scmp_filter_ctx filter)
{
    int result = add_calls(filter, SCMP_ACT_ALLOW, keepers_calls);
    if (result == 0 && settings.identity_folder[0])
        result = add_calls(filter, SCMP_ACT_ALLOW, calls_for_kept_credentials);
    return result ?: add_netlink_rules(filter);
}

/* glibc starts a thread with every signal blocked, and a blocked SIGSYS kills. */
static int add_thread_rules(scmp_filter_ctx filter, bool is_sanitized)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0)
               ?: is_sanitized
                  ? add_calls(filter, SCMP_ACT_ALLOW, sanitizers_calls)
                  : seccomp_rule_add(filter, SCMP_ACT_ERRNO(EAGAIN), SCMP_SYS(clone), 0);
}

static int add_limited_calls(scmp_filter_ctx filter, enum filtered_process process)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < ARRAY_LENGTH(limited_calls); i++) {
        const struct limited_call *call = &limited_calls[i];
        if (call->processes & process)
            result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW,
                                            seccomp_syscall_resolve_name(call->name),
                                            call->conditions[1].op ? 2 : 1, call->conditions);
    }
    return result;
}

static int add_rules(scmp_filter_ctx filter, enum filtered_process process)
{
    int result = add_limited_calls(filter, process);
    if (process == FILTER_ORIGIN_FINDER)
        return result ?: add_calls(filter, SCMP_ACT_ALLOW, origin_finders_calls);
    bool is_sanitized = sanitizer_needs_leeway();
    if (result == 0)
        result = add_calls(filter, SCMP_ACT_ALLOW, calls_of_both);
    if (result == 0)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(tgkill), 1,
                                  SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid()));
    if (result == 0)
        result = process == FILTER_KEEPER
                     ? add_keepers_rules(filter)
                     : add_calls(filter, is_sanitized ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EACCES),
                                 calls_with_paths);
    return result ?: add_thread_rules(filter, is_sanitized);
}

bool call_filter_start(enum filtered_process process, struct error *error)
{
    bool has_log = process != FILTER_ORIGIN_FINDER;
    if (has_log)
        refused_calls_start();
    scmp_filter_ctx filter = seccomp_init(has_log ? SCMP_ACT_TRAP : SCMP_ACT_ERRNO(ENOSYS));
    int result = filter ? seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) : -ENOMEM;
    if (result == 0)
        result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    if (result == 0)
        result = seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
    if (result == 0)
        result = add_rules(filter, process);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return result == 0 ||
           error_set(error,
                     "cannot filter system calls: %s. Use a kernel with seccomp filters, or set "
                     "systemCallFilter (HBONED_SYSTEM_CALL_FILTER) to false",
                     strerror(-result));
}
