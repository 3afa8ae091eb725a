#include "control/xds_demand.h"

#include "base/clock.h"
#include "io/worker.h"

#include <pthread.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

enum {
    /* istiod says nothing when a missing address appears later, so a repeated miss asks again. */
    ASK_AGAIN_AFTER_MS = 5000,
    DEMANDS_KEPT = 4096,
    DEMANDS_MOST = 2 * DEMANDS_KEPT,
};

struct demand {
    UT_hash_handle hh;
    enum {
        DEMAND_UNSENT,
        DEMAND_SENT,
        DEMAND_ANSWERED
    } state;
    int64_t since_ms;
    bool subscribed;
    bool is_resource;
    char name[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct demand *demands; /* oldest first */
static bool streaming;
static bool flush_posted;
static void (*send_subscription)(const char *name, bool wanted);

static void send_demands(void)
{
    while (demands && HASH_COUNT(demands) > DEMANDS_KEPT) {
        struct demand *oldest = demands;
        if (oldest->subscribed && !oldest->is_resource)
            send_subscription(oldest->name, false);
        HASH_DEL(demands, oldest);
        free(oldest);
    }
    for (struct demand *demand = demands; streaming && demand; demand = demand->hh.next) {
        if (demand->state != DEMAND_UNSENT)
            continue;
        if (demand->subscribed) /* istiod answers only when the set of names changes */
            send_subscription(demand->name, false);
        send_subscription(demand->name, true);
        demand->subscribed = true;
        demand->state = DEMAND_SENT;
        demand->since_ms = clock_monotonic_ms();
    }
}

static void run_flush(UNUSED struct task *task)
{
    pthread_mutex_lock(&lock);
    flush_posted = false;
    send_demands();
    pthread_mutex_unlock(&lock);
}

void xds_demand_start(void (*subscribe)(const char *name, bool wanted))
{
    send_subscription = subscribe;
}

static struct demand *add_demand(const char *name)
{
    size_t length = strlen(name);
    struct demand *demand =
        HASH_COUNT(demands) < DEMANDS_MOST ? calloc(1, sizeof *demand + length + 1) : NULL;
    if (!demand)
        return NULL;
    memcpy(demand->name, name, length + 1);
    HASH_ADD_KEYPTR(hh, demands, demand->name, length, demand);
    if (demand->hh.tbl)
        return demand;
    free(demand);
    return NULL;
}

bool xds_demand_ask(const char *name)
{
    static struct task flush = {.run = run_flush};
    pthread_mutex_lock(&lock);
    struct demand *demand;
    HASH_FIND_STR(demands, name, demand);
    if (!demand)
        demand = add_demand(name);
    else if (streaming && clock_monotonic_ms() - demand->since_ms >= ASK_AGAIN_AFTER_MS)
        demand->state = DEMAND_UNSENT;
    if (demand && demand->state == DEMAND_UNSENT && !flush_posted) {
        flush_posted = true;
        worker_post(worker_control(), &flush);
    }
    bool awaited = !demand || demand->state != DEMAND_ANSWERED;
    pthread_mutex_unlock(&lock);
    return awaited;
}

void xds_demand_answer(const char *name, bool is_resource)
{
    pthread_mutex_lock(&lock);
    struct demand *demand;
    HASH_FIND_STR(demands, name, demand);
    if (demand) {
        demand->state = DEMAND_ANSWERED;
        demand->since_ms = clock_monotonic_ms();
        demand->is_resource = is_resource;
    }
    pthread_mutex_unlock(&lock);
}

void xds_demand_set_streaming(bool open)
{
    pthread_mutex_lock(&lock);
    streaming = open;
    for (struct demand *demand = demands; !open && demand; demand = demand->hh.next) {
        demand->subscribed = false;
        if (demand->state == DEMAND_SENT)
            demand->state = DEMAND_UNSENT;
    }
    send_demands();
    pthread_mutex_unlock(&lock);
}
