#include "process/crash.h"

#include "base/decimal.h"
#include "base/thread.h"

#include <execinfo.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <unwind.h>

enum {
    MOST_FRAMES = 64,
    STDERR_PATIENCE_MS = 100,
    SIGNAL_EXIT_BASE = 128,
};

static struct {
    int number;
    const char *name;
    struct sigaction before; /* the default, or a sanitizer's */
} fatal[] = {
    {.number = SIGSEGV, .name = "SIGSEGV"}, {.number = SIGBUS, .name = "SIGBUS"},
    {.number = SIGILL, .name = "SIGILL"},   {.number = SIGFPE, .name = "SIGFPE"},
    {.number = SIGABRT, .name = "SIGABRT"}, {.number = SIGSYS, .name = "SIGSYS"},
};

struct frames {
    void *addresses[MOST_FRAMES];
    int count;
};

static bool stderr_has_room(void)
{
    return poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, STDERR_PATIENCE_MS) >
           0;
}

void crash_say(const char *text)
{
    if (stderr_has_room()) {
        UNUSED ssize_t written = write(STDERR_FILENO, text, strlen(text));
    }
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
    struct frames *frames = argument;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    frames->addresses[frames->count++] = (void *)_Unwind_GetIP(context);
    return frames->count < MOST_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void report(const char *signal_name, const siginfo_t *info)
{
    char thread_name[16] = "";
    prctl(PR_GET_NAME, thread_name);
    crash_say("hboned " HBONED_VERSION ": fatal signal ");
    crash_say(signal_name);
    crash_say(" in thread ");
    crash_say(thread_name);
    if (info->si_signo == SIGSYS && info->si_code > 0) {
        crash_say(": forbidden system call ");
        char number[sizeof "4294967295"];
        decimal_put(number, (unsigned)info->si_syscall, 1);
        crash_say(number);
    }
    crash_say("\n");
    /* backtrace(3) would load its unwinder now, which the system call filter forbids. */
    struct frames frames = {0};
    _Unwind_Backtrace(add_frame, &frames);
    for (int i = 0; i < frames.count && stderr_has_room(); i++)
        backtrace_symbols_fd(&frames.addresses[i], 1, STDERR_FILENO);
}

static void on_fatal_signal(int number, siginfo_t *info, UNUSED void *context)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    size_t index = 0;
    while (fatal[index].number != number)
        index++;
    if (!atomic_flag_test_and_set(&reported))
        report(fatal[index].name, info);
    else
        poll(NULL, 0, STDERR_PATIENCE_MS); /* lets another thread finish its report */
    sigaction(number, &fatal[index].before, NULL);
    if (info->si_code > 0 && number != SIGSYS)
        return; /* to the instruction, which faults again */
    raise(number);
    _exit(SIGNAL_EXIT_BASE + number); /* a container's process 1 ignores its own signals */
}

void crash_report_signals(void)
{
    struct sigaction action = {.sa_sigaction = on_fatal_signal,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    for (size_t i = 0; i < ARRAY_LENGTH(fatal); i++)
        sigaction(fatal[i].number, &action, &fatal[i].before);
    thread_prepare_for_faults();
}
