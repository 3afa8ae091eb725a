/* Counts checks and not time, so that a process that was stopped or frozen is not blamed. */
#include "process/watchdog.h"

#include "base/thread.h"
#include "io/worker.h"
#include "process/crash.h"
#include "process/service_manager.h"

#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

enum {
    CHECKS_PER_TIMEOUT = 4,
    LEAST_PERIOD_MS = 10,
    BACKTRACE_PATIENCE_MS = 2000,
};

static struct {
    int64_t period_ms;
    int64_t most_checks; /* that may find a thread in the same turn */
    bool feeds_systemd;
    struct sighting {
        uint64_t turn;
        int64_t checks;
    } sightings[WORKERS_MOST + 1]; /* the control thread's follows the workers' */
} watchdog;

static struct worker *watched(unsigned index)
{
    return index < workers_count() ? worker_at(index) : worker_control();
}

static _Noreturn void give_up(void)
{
    /* The control thread may be waiting for a worker that got stuck a check later. */
    unsigned index = 0;
    while (watchdog.sightings[index].checks < watchdog.most_checks - 1)
        index++;
    struct error name = {"the control thread"};
    if (index < workers_count())
        error_set(&name, "worker %u", index);
    struct error message;
    error_set(&message, "hboned: %s has stalled for %" PRId64 " ms; exiting\n", name.text,
              watchdog.sightings[index].checks * watchdog.period_ms);
    crash_say(message.text);
    pthread_kill(worker_thread(watched(index)), SIGABRT);
    poll(NULL, 0, BACKTRACE_PATIENCE_MS); /* a thread that is stuck in the kernel takes no signal */
    _exit(EXIT_FAILURE);
}

static bool finds_a_stall(void)
{
    bool stalled = false;
    for (unsigned i = 0; i <= workers_count(); i++) {
        struct sighting *sighting = &watchdog.sightings[i];
        uint64_t turn = worker_turn(watched(i));
        sighting->checks = turn != 0 && turn == sighting->turn ? sighting->checks + 1 : 0;
        sighting->turn = turn;
        stalled |= sighting->checks >= watchdog.most_checks;
    }
    return stalled;
}

static void watch(UNUSED void *argument)
{
    while (!finds_a_stall()) {
        if (watchdog.feeds_systemd)
            service_notify("WATCHDOG=1");
        poll(NULL, 0, (int)watchdog.period_ms);
    }
    give_up();
}

bool watchdog_start(int64_t timeout_ms, struct error *error)
{
    const char *text = getenv("WATCHDOG_USEC");
    int64_t systemd_ms = text ? strtoll(text, NULL, 10) / 1000 : 0;
    watchdog.feeds_systemd = systemd_ms > 0;
    int64_t shortest_ms = watchdog.feeds_systemd ? MIN(timeout_ms, systemd_ms) : timeout_ms;
    watchdog.period_ms = MAX(shortest_ms / CHECKS_PER_TIMEOUT, LEAST_PERIOD_MS);
    watchdog.most_checks = MAX(timeout_ms / watchdog.period_ms, CHECKS_PER_TIMEOUT);
    return thread_start("watchdog", watch, NULL, NULL, error);
}
