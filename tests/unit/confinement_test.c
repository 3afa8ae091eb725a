/* Each case runs in a child, since confinement cannot be undone and most cases end in death. The
 * forbidden calls get arguments with which they would do nothing. */
#include "base/thread.h"
#include "io/worker.h"
#include "process/call_filter.h"
#include "process/confinement.h"
#include "process/crash.h"
#include "process/refused_calls.h"
#include "process/watchdog.h"
#include "settings/settings.h"
#include "unit.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    NO_FILTERS_HERE = 77
};

struct ending {
    int status;
    char stderr_text[16 * KIB];
};

static struct ending run_child(void (*function)(void *argument), void *argument)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        struct error error;
        dup2(ends[1], STDERR_FILENO);
        for (int number = 1; number < NSIG; number++)
            signal(number, SIG_DFL); /* cmocka catches some */
        crash_report_signals();
        if (!confinement_drop_privileges(false, &error) || !workers_start(2, &error))
            _exit(EXIT_FAILURE);
        function(argument);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    struct ending ending = {0};
    FILE *output = fdopen(ends[0], "r");
    ending.stderr_text[fread(ending.stderr_text, 1, sizeof ending.stderr_text - 1, output)] = '\0';
    fclose(output);
    assert_int_equal(waitpid(child, &ending.status, 0), child);
    if (WIFEXITED(ending.status) && WEXITSTATUS(ending.status) == NO_FILTERS_HERE) {
        print_message("seccomp filters are not available here, as under qemu-user\n");
        skip();
    }
    return ending;
}

static void assert_killed(const struct ending *ending, int number, const char *words)
{
    assert_text_has(ending->stderr_text, words);
    assert_text_has(ending->stderr_text, "confinement_test(+0x");
    assert_true(WIFSIGNALED(ending->status));
    assert_int_equal(WTERMSIG(ending->status), number);
}

/* A system call's number, and its arguments. */
typedef long system_call[7];

static void make_call(void *argument)
{
    long *call = argument;
    errno = 0;
    syscall(call[0], call[1], call[2], call[3], call[4], call[5], call[6]);
    dprintf(STDERR_FILENO, "%s%s", strerrorname_np(errno),
            refused_calls_total() == 1 ? ", counted" : "");
}

static void confine(enum filtered_process process)
{
    struct error error;
    if (prctl(PR_GET_SECCOMP) < 0)
        _exit(NO_FILTERS_HERE);
    if (!call_filter_start(process, &error))
        _exit(EXIT_FAILURE);
}

/* The worker is older than the filter. */
static void make_filtered_call(void *call)
{
    confine(FILTER_KEEPER);
    worker_call(worker_at(1), make_call, call);
}

static void an_intruders_calls_are_fatal_on_every_thread(UNUSED void **state)
{
    system_call calls[] = {
        {SYS_execve},
        {SYS_execveat, -1},
        {SYS_mount},
        {SYS_unshare},
        {SYS_bpf, -1},
        {SYS_process_vm_readv},
        {SYS_setns, -1, CLONE_NEWNS},
        {SYS_setns, -1, CLONE_NEWNET | CLONE_NEWNS},
        {SYS_setns, -1, 0}, /* any kind of namespace */
    };
    for (size_t i = 0; i < ARRAY_LENGTH(calls); i++) {
        struct ending ending = run_child(make_filtered_call, calls[i]);
        char words[128];
        snprintf(words, sizeof words, "SIGSYS in thread worker-1: forbidden system call %ld\n",
                 calls[i][0]);
        assert_killed(&ending, SIGSYS, words);
    }
}

static void other_unlisted_calls_fail_and_are_counted(UNUSED void **state)
{
    system_call calls[] = {
        {SYS_getpriority},
        {SYS_openat, -1, 0, O_WRONLY},
        {SYS_openat, -1, 0, O_RDONLY | O_TRUNC},
        {SYS_mprotect, 0, 0, PROT_READ | PROT_EXEC},
        {SYS_socket, AF_PACKET, SOCK_DGRAM, 0},
        {SYS_socket, AF_INET, SOCK_RAW, 0},
        {SYS_setsockopt, -1, 0, 64}, /* IPT_SO_SET_REPLACE */
        {SYS_ioctl, -1, TIOCSTI},
        {SYS_tgkill, getpid(), getpid(), 0},
        {5000}, /* of a kernel to come */
    };
    for (size_t i = 0; i < ARRAY_LENGTH(calls); i++) {
        struct ending ending = run_child(make_filtered_call, calls[i]);
        assert_string_equal(ending.stderr_text, "ENOSYS, counted");
        assert_int_equal(ending.status, 0);
    }
}

static void start_a_thread(UNUSED void *argument)
{
    struct error error;
    confine(FILTER_KEEPER);
    /* A sanitizer needs clone, so there it succeeds. */
    thread_start("late", free, NULL, NULL, &error);
}

static void starting_a_thread_is_not_fatal(UNUSED void **state)
{
    assert_int_equal(run_child(start_a_thread, NULL).status, 0);
}

static void their_harmless_forms_go_on(UNUSED void **state)
{
    struct {
        system_call call;
        const char *outcome;
    } cases[] = {
        {{SYS_setns, -1, CLONE_NEWNET}, "EBADF"},
        {{SYS_openat, -1, 0, O_RDONLY}, "EFAULT"},
        {{SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC}, "0"},
        {{SYS_socket, AF_NETLINK, SOCK_RAW}, "EAFNOSUPPORT"},
        {{SYS_socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG}, "0"},
        {{SYS_ioctl, -1, FIONREAD}, "EBADF"},
        {{SYS_kill, INT32_MAX, SIGKILL}, "ESRCH"},
        {{SYS_wait4, -1, 0, WNOHANG}, "ECHILD"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct ending ending = run_child(make_filtered_call, cases[i].call);
        assert_string_equal(ending.stderr_text, cases[i].outcome);
        assert_int_equal(ending.status, 0);
    }
}

static void netfilter_is_closed_to_the_keeper(void **state UNUSED)
{
    system_call call = {SYS_socket, AF_NETLINK, SOCK_DGRAM, NETLINK_NETFILTER};
    for (int choice = 0; choice < 4; choice++) {
        settings.dns_enabled = choice & 1;
        settings.dns_follows_pod = choice & 2;
        assert_string_equal(run_child(make_filtered_call, call).stderr_text, "EAFNOSUPPORT");
    }
}

/* It may not even write, so the outcome is its exit status. */
static void call_as_origin_finder(void *argument)
{
    long *call = argument;
    confine(FILTER_ORIGIN_FINDER);
    errno = 0;
    syscall(call[0], call[1], call[2], call[3], call[4], call[5], call[6]);
    syscall(SYS_exit_group, errno);
}

static void the_origin_finder_can_do_little_else(void **state UNUSED)
{
    struct {
        system_call call;
        int failure;
    } cases[] = {
        {{SYS_socket, AF_NETLINK, SOCK_DGRAM, NETLINK_NETFILTER}, 0},
        {{SYS_setns, -1, CLONE_NEWNET}, EBADF},
        {{SYS_setns, -1, CLONE_NEWNS}, ENOSYS},
        {{SYS_socket, AF_NETLINK, SOCK_DGRAM, NETLINK_ROUTE}, ENOSYS},
        {{SYS_socket, AF_INET, SOCK_STREAM}, ENOSYS},
        {{SYS_openat, -1, 0, O_RDONLY}, ENOSYS},
        {{SYS_execve}, ENOSYS},
        {{SYS_mmap, 0, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1}, ENOSYS},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        assert_int_equal(run_child(call_as_origin_finder, cases[i].call).status,
                         W_EXITCODE(cases[i].failure, 0));
}

static volatile bool bottomless = true;

static void descend(void *above) /* NOLINT(misc-no-recursion) */
{
    void *volatile here = above;
    if (bottomless)
        descend(__builtin_frame_address(0));
    (void)here;
}

static void overflow_a_stack(UNUSED void *argument)
{
    worker_call(worker_at(0), descend, NULL);
}

static void a_stack_overflow_is_reported(UNUSED void **state)
{
    struct ending ending = run_child(overflow_a_stack, NULL);
    assert_killed(&ending, SIGSEGV, "fatal signal SIGSEGV in thread worker-0\n");
}

static void hang(UNUSED void *argument)
{
    sleep(60);
}

static void stall(void *on_a_worker)
{
    struct error error;
    if (!watchdog_start(400, &error))
        return;
    if (on_a_worker)
        worker_call(worker_at(1), hang, NULL); /* so the control thread is stuck too */
    else
        hang(NULL);
}

static void a_stalled_worker_is_named_before_those_who_wait_for_it(void **state)
{
    struct ending ending = run_child(stall, state);
    assert_text_has(ending.stderr_text, "hboned: worker 1 has stalled for ");
    assert_killed(&ending, SIGABRT, "SIGABRT in thread worker-1\n");
}

static void a_stalled_control_thread_is_named(UNUSED void **state)
{
    struct ending ending = run_child(stall, NULL);
    assert_killed(&ending, SIGABRT, "hboned: the control thread has stalled for 400 ms");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_intruders_calls_are_fatal_on_every_thread),
        cmocka_unit_test(other_unlisted_calls_fail_and_are_counted),
        cmocka_unit_test(starting_a_thread_is_not_fatal),
        cmocka_unit_test(their_harmless_forms_go_on),
        cmocka_unit_test(netfilter_is_closed_to_the_keeper),
        cmocka_unit_test(the_origin_finder_can_do_little_else),
        cmocka_unit_test(a_stack_overflow_is_reported),
        cmocka_unit_test(a_stalled_worker_is_named_before_those_who_wait_for_it),
        cmocka_unit_test(a_stalled_control_thread_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
