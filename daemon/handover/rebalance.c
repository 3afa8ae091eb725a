#include "handover/rebalance.h"

#include "handover/parcel.h"
#include "log/log.h"
#include "telemetry/counters.h"
#include "tunnel/saved_tunnel.h"

enum {
    BUSY_LOAD = 50,
    LOOK_PERIOD_MS = 100,
    /* A worker sheds once it has had this percentage of another's processor time: 57 to 43. */
    UNEVEN_PERCENT = 133,
    MOST_PARCELS = 256, /* in one look, which is how long their flows are held */
    /* More than a unit of a relay's work ever takes. The rest of a worker's time went on plain
     * flows that have ended, and must not make a light one seem heavy. */
    WORK_MOST_US = 4,
    /* Without this, a tunnel of short flows would seem light, and go to and fro. */
    WORK_OF_A_NEW_STREAM = 150,
};

static struct account {
    struct worker *worker;
    int64_t total_us;
    int64_t used_us;     /* between the last two looks */
    uint64_t weighed_at; /* the look at which its relays' work was last set to 0 */
} accounts[WORKERS_MOST];
static uint64_t looks;
static ev_timer next_look;

/* One busy worker's part in a look. */
struct shedding {
    bool is_first; /* its relays have counted for longer than a period, so it only starts anew */
    int64_t used_us;
    int64_t gap_us; /* to the worker that takes */
    uint64_t all_work;
    int64_t shed_us;
    size_t count;
    struct parcel *parcels;
};

/* Whether that much work evens the two out. Past three quarters of the gap, it would only come
 * back.
 */
static bool is_worth_moving(struct shedding *shedding, uint64_t work)
{
    if (shedding->is_first || work == 0 || shedding->count == MOST_PARCELS)
        return false;
    int64_t cost_us =
        (int64_t)MIN((uint64_t)shedding->used_us * work / shedding->all_work, work * WORK_MOST_US);
    if (2 * shedding->shed_us + cost_us > shedding->gap_us ||
        4 * (shedding->shed_us + cost_us) > 3 * shedding->gap_us)
        return false;
    shedding->shed_us += cost_us;
    return true;
}

static void add(struct shedding *shedding, struct parcel *parcel)
{
    if (!parcel)
        return;
    parcel->next = shedding->parcels;
    shedding->parcels = parcel;
    shedding->count++;
}

static uint64_t opening_work_of(const struct tunnel *tunnel)
{
    return (uint64_t)WORK_OF_A_NEW_STREAM * tunnel_new_streams(tunnel);
}

static uint64_t work_of(const struct tunnel *outer)
{
    uint64_t work = opening_work_of(outer);
    for (const struct stream *stream = NULL; (stream = h2_next_stream(tunnel_h2(outer), stream));) {
        const struct flow *flow = parcel_flow_in(stream);
        work += flow ? flow->relay.work : 0;
    }
    return work;
}

static void choose_in(struct site *site, struct shedding *shedding)
{
    for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));) {
        if (!tunnel_view(tunnel).is_inner && tunnel_mobility(tunnel) == MOBILITY_READY &&
            !pool_is_awaited(tunnel) && is_worth_moving(shedding, work_of(tunnel)))
            add(shedding, parcel_of_tunnel(site, tunnel));
        tunnel_restart_count(tunnel);
    }
    struct flow *flow = NULL;
    LIST_FOREACH (flow, &site->flows.members, listed) {
        if (flow->state == FLOW_ESTABLISHED && !flow->relay.stream &&
            is_worth_moving(shedding, flow->relay.work))
            add(shedding, parcel_of_flow(site, flow));
        flow->relay.work = 0;
    }
}

static uint64_t work_in(const struct site *site)
{
    uint64_t work = 0;
    for (const struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));)
        work += opening_work_of(tunnel);
    const struct flow *flow = NULL;
    LIST_FOREACH (flow, &site->flows.members, listed)
        work += flow->relay.work;
    return work;
}

static void shed(void *argument)
{
    struct shedding *shedding = argument;
    tasks_run_deferred(); /* none may be left to touch what moves */
    for (struct site *site = NULL; (site = site_next(site));)
        shedding->all_work += work_in(site);
    for (struct site *site = NULL; (site = site_next(site));)
        if (!atomic_load(&site->pod->removed))
            choose_in(site, shedding);
    for (struct parcel *parcel = shedding->parcels; parcel; parcel = parcel->next)
        parcel_leave_worker(parcel);
}

/* Leaves in the list those for which there is no memory. */
static void take(void *argument)
{
    for (struct parcel **place = argument; *place;) {
        struct parcel *next = (*place)->next;
        if (parcel_join_worker(*place))
            *place = next;
        else
            place = &(*place)->next;
    }
}

static void even_out(struct account *busy, const struct account *other)
{
    struct shedding shedding = {.is_first = busy->weighed_at + 1 != looks,
                                .used_us = busy->used_us,
                                .gap_us = busy->used_us - other->used_us};
    busy->weighed_at = looks;
    worker_call(busy->worker, shed, &shedding);
    if (!shedding.parcels)
        return;
    worker_call(other->worker, take, (void *)&shedding.parcels);
    if (shedding.parcels)
        worker_call(busy->worker, take, (void *)&shedding.parcels);
    assert(!shedding.parcels);
    counters[COUNTER_WORKER_MOVES] += (int64_t)shedding.count;
    LOG_FIELDS(LOG_DEBUG, LOG_PROXY, "moved to another worker", LOG_NUMBER("count", shedding.count),
               LOG_NUMBER("from", worker_index(busy->worker)),
               LOG_NUMBER("to", worker_index(other->worker)));
}

static int busiest_first(const void *one, const void *other)
{
    int64_t lead =
        ((const struct account *)one)->used_us - ((const struct account *)other)->used_us;
    return (lead < 0) - (lead > 0);
}

static void begin_period(void)
{
    looks++;
    for (unsigned i = 0; i < workers_count(); i++) {
        int64_t total_us = worker_used_us(accounts[i].worker);
        accounts[i].used_us = total_us - accounts[i].total_us;
        accounts[i].total_us = total_us;
    }
}

static void on_busy(UNUSED struct task *task)
{
    begin_period();
    worker_start_timer(&next_look, LOOK_PERIOD_MS);
}

static struct task wake_up = {.run = on_busy};

static void on_look(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    begin_period();
    qsort(accounts, workers_count(), sizeof *accounts, busiest_first);
    bool is_any_busy = false;
    for (unsigned i = 0, last = workers_count() - 1; i < last; i++, last--) {
        if (worker_load(accounts[i].worker) < BUSY_LOAD)
            continue;
        is_any_busy = true;
        if (100 * accounts[i].used_us > UNEVEN_PERCENT * accounts[last].used_us)
            even_out(&accounts[i], &accounts[last]);
    }
    if (is_any_busy)
        worker_start_timer(timer, LOOK_PERIOD_MS);
    else
        workers_await_load(BUSY_LOAD, &wake_up);
}

void rebalance_start(void)
{
    for (unsigned i = 0; i < workers_count(); i++)
        accounts[i].worker = worker_at(i);
    ev_init(&next_look, on_look);
    if (workers_count() > 1)
        workers_await_load(BUSY_LOAD, &wake_up);
}
