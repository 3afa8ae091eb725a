#include "process/lifecycle.h"

#include "io/worker.h"
#include "log/log.h"
#include "process/service_manager.h"
#include "settings/settings.h"

enum {
    MOST_POSTPONEMENTS = 3
};

static SLIST_HEAD(, lifecycle_observer) observers;
static enum lifecycle_stage stage;
static int64_t deadline_ms;
static unsigned postponements;
static int peers;

void lifecycle_observe(struct lifecycle_observer *observer)
{
    SLIST_INSERT_HEAD(&observers, observer, listed);
}

enum lifecycle_stage lifecycle_stage(void)
{
    return stage;
}

void lifecycle_enter(enum lifecycle_stage next)
{
    assert(worker_is_control());
    if (next <= stage)
        return;
    assert(next == stage + 1 || next == LIFECYCLE_ENDED);
    stage = next;
    if (next == LIFECYCLE_STOPPING) {
        deadline_ms = worker_now_ms() + settings.drain_deadline_ms;
    } else if (next == LIFECYCLE_DRAINING) {
        LOG_FIELDS(LOG_INFO, LOG_APP, "draining",
                   LOG_NUMBER("deadline_ms", MAX(deadline_ms - worker_now_ms(), 0)));
        service_notify("STOPPING=1");
    } else if (next == LIFECYCLE_ENDED) {
        ev_break(worker_loop(), EVBREAK_ALL);
    }
    struct lifecycle_observer *observer = NULL;
    SLIST_FOREACH (observer, &observers, listed)
        observer->on_stage(next);
}

void lifecycle_postpone_deadline(void)
{
    if (stage == LIFECYCLE_SERVING || postponements++ >= MOST_POSTPONEMENTS)
        return;
    deadline_ms = worker_now_ms() + settings.drain_deadline_ms;
    struct lifecycle_observer *observer = NULL;
    SLIST_FOREACH (observer, &observers, listed)
        if (observer->on_postponed)
            observer->on_postponed();
}

int64_t lifecycle_deadline_ms(void)
{
    return deadline_ms;
}

void lifecycle_count_peer(int change)
{
    peers += change;
    assert(peers >= 0);
}

bool lifecycle_is_alone(void)
{
    return stage == LIFECYCLE_SERVING && peers == 0;
}
