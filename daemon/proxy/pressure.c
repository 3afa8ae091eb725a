/* A pod's level rises the moment that it queues too much. Once half of the budget is used, every
 * worker also looks at its pods now and then, to lower their levels and to look for stalls.
 *
 * The bound comes from backpressure alone. A flow is reset only if its reader has stopped, since
 * its bytes would otherwise hold up the pod's other flows for good. */
#include "proxy/pressure.h"

#include "base/clock.h"
#include "proxy/site.h"
#include "telemetry/counters.h"

enum {
    PERIOD_MS = 100,
    BUSY_PERIOD_MS = 10, /* while a sweep is under way, or a pod's tunnels are not read */
    STALLED_MS = 5000,
    /* Another pod holds more, and its stalled flows may well make room for both. */
    LIGHTER_POD_PATIENCE_MS = 15000,
    MOST_SUSPECTS = 256,
};

static const char cause[] = "the node's buffer budget is used up, and this reader has stopped";

static struct alarm {
    struct task task;
    atomic_bool is_posted;
} alarms[WORKERS_MOST];

static _Thread_local ev_timer timer; /* runs while the budget is not ample */

static enum budget_level level_of(const struct site *site)
{
    return budget_level_for(tenant_held_bytes(site->tenant));
}

struct suspects {
    struct suspect {
        struct flow *flow;
        size_t bytes;
    } list[MOST_SUSPECTS];
    size_t count;
};

static void examine(void *context, struct flow *flow)
{
    struct suspects *suspects = context;
    size_t bytes = relay_stalled_bytes(&flow->relay, STALLED_MS);
    if (bytes > 0 && suspects->count < MOST_SUSPECTS)
        suspects->list[suspects->count++] = (struct suspect){flow, bytes};
}

static int by_falling_bytes(const void *first, const void *second)
{
    const struct suspect *a = first;
    const struct suspect *b = second;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static bool must_shed(const struct site *site)
{
    return level_of(site) >= BUDGET_SHORT &&
           (worker_now_ms() - site->short_since_ms >= LIGHTER_POD_PATIENCE_MS ||
            tenant_is_heaviest(site->tenant));
}

/* Returns whether it has looked at all of the site's flows. */
static bool shed_stalls(struct site *site, int64_t until_us)
{
    struct suspects suspects = {.count = 0};
    bool is_whole = flow_group_sweep(&site->flows, SWEEP_STALLS, until_us, examine, &suspects);
    qsort(suspects.list, suspects.count, sizeof suspects.list[0], by_falling_bytes);
    for (size_t i = 0; i < suspects.count && must_shed(site); i++) {
        flow_close(suspects.list[i].flow, REASON_OVERLOADED, cause);
        counters[COUNTER_BUDGET_RESETS]++;
    }
    for (struct tunnel *tunnel = NULL;
         is_whole && (tunnel = tunnel_next(tunnel, &site->tunnels));) {
        if (tunnel_stalled_bytes(tunnel, STALLED_MS) > 0 && must_shed(site)) {
            tunnel_fail(tunnel, REASON_OVERLOADED, "%s", cause);
            counters[COUNTER_BUDGET_RESETS]++;
        }
    }
    return is_whole;
}

static void set_level(struct site *site)
{
    struct budget_account *account = site->tunnels.account;
    enum budget_level level = level_of(site);
    /* It widens again only at half the weight, so that it does not flap. */
    if (level == BUDGET_AMPLE && account->level > BUDGET_AMPLE)
        level = MIN(budget_level_for(2 * tenant_held_bytes(site->tenant)), BUDGET_TIGHT);
    bool is_calm = level == BUDGET_AMPLE && account->level == BUDGET_AMPLE;
    account->level = level;
    if (level < BUDGET_SHORT || site->short_since_ms == 0)
        site->short_since_ms = level < BUDGET_SHORT ? 0 : worker_now_ms();
    /* Each time, for the tunnels that are new. */
    for (struct tunnel *tunnel = NULL; !is_calm && (tunnel = tunnel_next(tunnel, &site->tunnels));)
        tunnel_follow_budget(tunnel);
}

static void on_period(UNUSED struct ev_loop *loop, UNUSED ev_timer *watcher, UNUSED int events)
{
    queue_set_frugal(true);
    bool goes_on = !budget_is_ample();
    bool is_busy = false;
    for (struct site *site = NULL; (site = site_next(site));) {
        set_level(site);
        if (site->tunnels.account->level == BUDGET_AMPLE)
            continue;
        goes_on = true;
        is_busy |= !shed_stalls(site, clock_monotonic_us() + SWEEP_SLICE_US) ||
                   site->tunnels.account->level == BUDGET_EXCEEDED;
    }
    queue_set_frugal(goes_on);
    if (goes_on)
        worker_start_timer(&timer, is_busy ? BUSY_PERIOD_MS : PERIOD_MS);
}

static void look_soon(void)
{
    ev_timer_stop(worker_loop(), &timer);
    ev_init(&timer, on_period);
    worker_start_timer(&timer, 0);
}

static void on_alarm(struct task *task)
{
    CONTAINER_OF(task, struct alarm, task)->is_posted = false;
    if (!ev_is_active(&timer))
        look_soon();
}

/* Idle workers have stock to give back, and may have flows that stalled long ago. */
static void alarm_all(void)
{
    for (unsigned i = 0; i < workers_count(); i++) {
        if (atomic_exchange(&alarms[i].is_posted, true))
            continue;
        alarms[i].task.run = on_alarm;
        worker_post(worker_at(i), &alarms[i].task);
    }
}

void pressure_on_growth(void *site)
{
    if (budget_is_ample())
        return;
    if (!ev_is_active(&timer)) {
        queue_set_frugal(true);
        look_soon();
        alarm_all();
    }
    struct budget_account *account = ((struct site *)site)->tunnels.account;
    enum budget_level level = level_of(site);
    if (level > account->level) {
        account->level = level;
        look_soon();
    }
}
