/* Once the budget is tight, every worker weighs its pods now and then. A pod that holds more than
 * is left for all is made narrow: its flows lose their headroom, and none is reset for that.
 *
 * While the budget is short, each worker also publishes its heaviest pod. Those near the top act:
 * they withhold connection credit from that pod, which lets slow readers catch up. If that does not
 * help in time, they reset its largest stalled flows. */
#include "proxy/pressure.h"

#include "process/budget.h"
#include "proxy/site.h"
#include "telemetry/counters.h"

enum {
    PERIOD_MS = 100,
    WITHHOLD_MOST_MS = 1000,
    STALLED_MS = 1000,
};

static const char cause[] = "the node's buffer budget is used up, and this reader holds the most";

static struct scale {
    struct task alarm;
    atomic_bool is_alarmed;
    atomic_size_t heaviest_bytes;
} scales[WORKERS_MOST];

static _Thread_local ev_timer timer; /* runs while the budget is tight, or a pod is narrow */
static _Thread_local int64_t short_since_ms; /* 0 while it is not short */
static _Thread_local size_t left_when_weighed;

static size_t bytes_of(const struct flow *flow)
{
    return queue_footprint(&flow->relay.local.pending) +
           queue_footprint(&flow->relay.remote.pending);
}

static size_t weight_of(const struct site *site)
{
    return site ? site->flow_bytes + site->tunnel_bytes : 0;
}

static void weigh_sites(void)
{
    for (struct site *site = NULL; (site = site_next(site));) {
        site->flow_bytes = site->tunnel_bytes = 0;
        const struct flow *flow = NULL;
        LIST_FOREACH (flow, &site->flows.members, listed)
            site->flow_bytes += bytes_of(flow);
        for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));)
            site->tunnel_bytes += tunnel_queued_bytes(tunnel);
    }
}

/* This worker's heaviest site, unless another worker has one of more than twice its weight. */
static struct site *find_heaviest(void)
{
    struct site *heaviest = NULL;
    for (struct site *site = NULL; (site = site_next(site));)
        if (weight_of(site) > weight_of(heaviest))
            heaviest = site;
    scales[worker_index(worker_self())].heaviest_bytes = weight_of(heaviest);
    for (unsigned i = 0; i < workers_count(); i++)
        if (scales[i].heaviest_bytes / 2 > weight_of(heaviest))
            return NULL;
    return heaviest;
}

/* Size alone would blame a live flow for a burst that its reader has yet to wake up to. */
static uint64_t blame_of(const struct leg *leg, int64_t least_wait_ms)
{
    int64_t wait_ms = MIN(worker_now_ms() - leg->waiting_since_ms, STALLED_MS);
    return wait_ms < least_wait_ms ? 0 : queue_footprint(&leg->pending) * (uint64_t)(wait_ms + 1);
}

static bool reset_worst_flow(struct site *site, int64_t least_wait_ms)
{
    struct flow *worst = NULL;
    uint64_t most = 0;
    struct flow *flow = NULL;
    LIST_FOREACH (flow, &site->flows.members, listed) {
        uint64_t blame = blame_of(&flow->relay.local, least_wait_ms) +
                         blame_of(&flow->relay.remote, least_wait_ms);
        if (blame > most) {
            most = blame;
            worst = flow;
        }
    }
    if (worst)
        flow_close(worst, REASON_OVERLOADED, cause);
    return worst != NULL;
}

static bool fail_fullest_tunnel(struct site *site)
{
    struct tunnel *fullest = NULL;
    for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));)
        if (tunnel_queued_bytes(tunnel) > (fullest ? tunnel_queued_bytes(fullest) : 0))
            fullest = tunnel;
    if (fullest)
        tunnel_fail(fullest, REASON_OVERLOADED, "%s", cause);
    return fullest != NULL;
}

/* Frees something of the site's, if the time for that has come. */
static bool shed(struct site *site)
{
    bool exceeded = budget_level() == BUDGET_EXCEEDED;
    if (!exceeded && worker_now_ms() - short_since_ms < WITHHOLD_MOST_MS)
        return false;
    if (site->tunnel_bytes > site->flow_bytes)
        return fail_fullest_tunnel(site);
    return reset_worst_flow(site, STALLED_MS) || (exceeded && reset_worst_flow(site, 0));
}

/* Also withholds credit from `heaviest`, which may be NULL. Returns whether any site is narrow. */
static bool narrow_heavy_sites(const struct site *heaviest)
{
    bool is_tight = budget_level() >= BUDGET_TIGHT;
    bool any = false;
    left_when_weighed = budget_left_bytes();
    for (struct site *site = NULL; (site = site_next(site));) {
        size_t weight = weight_of(site);
        bool *is_narrow = &site->flows.stalls.is_narrow;
        /* It widens again only at half the weight, so that it does not flap. */
        *is_narrow =
            *is_narrow ? weight > left_when_weighed / 2 : is_tight && weight > left_when_weighed;
        any |= *is_narrow;
        for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));) {
            h2_set_narrow(tunnel_h2(tunnel), *is_narrow);
            h2_withhold_credit(tunnel_h2(tunnel), site == heaviest);
        }
    }
    return any;
}

/* Returns whether there is reason to look again. */
static bool relieve(void)
{
    struct site *heaviest = NULL;
    for (;;) {
        queue_release_stock();
        weigh_sites();
        bool is_short = budget_level() >= BUDGET_SHORT;
        if (!is_short || short_since_ms == 0)
            short_since_ms = is_short ? worker_now_ms() : 0;
        heaviest = is_short ? find_heaviest() : NULL;
        if (!heaviest || !shed(heaviest))
            break;
        counters[COUNTER_BUDGET_RESETS]++;
    }
    return narrow_heavy_sites(heaviest) || budget_level() >= BUDGET_TIGHT;
}

static void on_period(UNUSED struct ev_loop *loop, UNUSED ev_timer *watcher, UNUSED int events)
{
    if (relieve())
        worker_start_timer(&timer, PERIOD_MS);
}

static void on_alarm(struct task *task)
{
    CONTAINER_OF(task, struct scale, alarm)->is_alarmed = false;
    if (ev_is_active(&timer)) {
        relieve();
        return;
    }
    ev_init(&timer, on_period);
    on_period(worker_loop(), &timer, 0);
}

void pressure_check(void)
{
    enum budget_level level = budget_level();
    /* Between periods a few wide windows could use the budget up. */
    bool is_known = ev_is_active(&timer) && budget_left_bytes() >= left_when_weighed / 8 * 7;
    if (level == BUDGET_AMPLE || (level != BUDGET_EXCEEDED && is_known))
        return;
    /* The heaviest pod may be on a worker that has had nothing to do since its flows stalled. */
    for (unsigned i = 0; i < workers_count(); i++) {
        if (atomic_exchange(&scales[i].is_alarmed, true))
            continue;
        scales[i].alarm.run = on_alarm;
        worker_post(worker_at(i), &scales[i].alarm);
    }
}
