#include "process/refused_calls.h"

#include "io/worker.h"
#include "log/log.h"

#include <seccomp.h>
#include <signal.h>

enum {
    SENT_BY_THE_FILTER = 1, /* SYS_SECCOMP, which the C library's headers lack */
    CALL_NUMBERS = 1024,    /* the last stands for all that are higher */
    REPORT_FACTOR = 10,     /* a call is logged the first time, the tenth, the hundredth */
};

/* clang-format off */
static const char *const intruders_calls[] = {
    /* Running other code */
    "execve", "execveat", "ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd",
    /* Leaving the container. The filter lets setns enter a network namespace. */
    "setns", "unshare", "chroot", "pivot_root", "mount", "umount2", "fsopen", "fsmount",
    "move_mount", "open_tree", "open_by_handle_at",
    /* Changing the kernel */
    "bpf", "init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load",
    "reboot", "iopl", "ioperm",
};
/* clang-format on */

static struct {
    _Atomic uint64_t count;
    uint64_t reported; /* the control thread's */
    bool fatal;
} calls[CALL_NUMBERS];

static struct sigaction crash;
static struct ev_loop *control_loop;
static ev_async news;

static void set_result(ucontext_t *context, long result)
{
#if defined(__x86_64__)
    context->uc_mcontext.gregs[REG_RAX] = result;
#elif defined(__aarch64__)
    context->uc_mcontext.regs[0] = (unsigned long)result;
#else
#error "name the register in which a system call returns on this architecture"
#endif
}

static void on_sigsys(int number, siginfo_t *info, void *context)
{
    unsigned call = MIN((unsigned)info->si_syscall, CALL_NUMBERS - 1);
    if (info->si_code != SENT_BY_THE_FILTER || calls[call].fatal) {
        crash.sa_sigaction(number, info, context);
        return;
    }
    calls[call].count++;
    ev_async_send(control_loop, &news); /* the log takes a lock, which this thread may hold */
    set_result(context, -ENOSYS);
}

void refused_calls_log(void)
{
    for (int call = 0; call < CALL_NUMBERS; call++) {
        uint64_t count = calls[call].count;
        if (count == 0 || count < calls[call].reported * REPORT_FACTOR)
            continue;
        calls[call].reported = count;
        char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, call);
        LOG_FIELDS(LOG_WARN, LOG_APP, "system call refused", LOG_TEXT("call", name),
                   LOG_NUMBER("number", call), LOG_NUMBER("count", count));
        free(name);
    }
}

static void on_news(UNUSED struct ev_loop *loop, UNUSED ev_async *watcher, UNUSED int events)
{
    refused_calls_log();
}

void refused_calls_start(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(intruders_calls); i++) {
        int call = seccomp_syscall_resolve_name(intruders_calls[i]);
        if (call >= 0 && call < CALL_NUMBERS)
            calls[call].fatal = true;
    }
    control_loop = worker_loop();
    ev_async_init(&news, on_news);
    ev_async_start(control_loop, &news);
    sigaction(SIGSYS, NULL, &crash);
    struct sigaction action = crash;
    action.sa_sigaction = on_sigsys;
    sigaction(SIGSYS, &action, NULL);
}

uint64_t refused_calls_total(void)
{
    uint64_t total = 0;
    for (int call = 0; call < CALL_NUMBERS; call++)
        total += calls[call].count;
    return total;
}
