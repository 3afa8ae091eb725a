#include "proxy/recheck.h"

#include "base/clock.h"
#include "proxy/inbound/inbound.h"
#include "proxy/outbound/outbound.h"

/* They take turns, so that a small pod does not wait for a large one. */
static _Thread_local TAILQ_HEAD(, site) queue;
static _Thread_local ev_timer timer;

/* Whether the site's record or the policies differ from those of its last sweep. */
static bool take_change(struct site *site)
{
    struct error ignored; /* if the record is gone, the last one seen still decides */
    const struct mesh *mesh = mesh_lock();
    site_find_workload(site, mesh, &ignored);
    uint64_t generation = mesh_policy_generation(mesh);
    mesh_unlock();
    bool has_changed = site->workload_is_new || generation != site->policy_generation;
    site->workload_is_new = false;
    site->policy_generation = generation;
    return has_changed;
}

void recheck_flow(struct site *site, struct flow *flow)
{
    if (flow->facts.inbound)
        inbound_recheck_flow(site, flow);
    else
        outbound_recheck_flow(site, flow);
}

static void judge(void *site, struct flow *flow)
{
    recheck_flow(site, flow);
}

/* A sweep always reaches its end before the next begins, or frequent pushes could keep the oldest
 * flows from ever being judged. */
static void on_turn(UNUSED struct ev_loop *loop, UNUSED ev_timer *watcher, UNUSED int events)
{
    int64_t until_us = clock_monotonic_us() + SWEEP_SLICE_US;
    do {
        struct site *site = TAILQ_FIRST(&queue);
        TAILQ_REMOVE(&queue, site, queued_for_recheck);
        site->awaits_recheck =
            !flow_group_sweep(&site->flows, SWEEP_AUTHORIZE, until_us, judge, site) ||
            take_change(site);
        if (site->awaits_recheck)
            TAILQ_INSERT_TAIL(&queue, site, queued_for_recheck);
    } while (!TAILQ_EMPTY(&queue) && clock_monotonic_us() < until_us);
    if (!TAILQ_EMPTY(&queue))
        worker_start_timer(&timer, 0);
}

void recheck_if_changed(struct site *site)
{
    if (site->awaits_recheck || LIST_EMPTY(&site->flows.members) || !take_change(site))
        return;
    if (TAILQ_EMPTY(&queue)) {
        TAILQ_INIT(&queue); /* a thread-local list has no static initializer */
        ev_init(&timer, on_turn);
        worker_start_timer(&timer, 0);
    }
    site->awaits_recheck = true;
    TAILQ_INSERT_TAIL(&queue, site, queued_for_recheck);
}
