#include "source/xds/xds_demand.h"

#include "base/hash_index.h"
#include "io/worker.h"
#include "source/xds/xds.pb-c.h"
#include "source/xds/xds_resources.h"

#include <pthread.h>

enum {
    /* istiod says nothing when a missing address appears later, so a repeated miss asks again. */
    ASK_AGAIN_AFTER_MS = 5000,
    DEMANDS_KEPT = 4096,
    DEMANDS_MOST = 2 * DEMANDS_KEPT,
};

struct demand {
    TAILQ_ENTRY(demand) link;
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
static TAILQ_HEAD(, demand) demands = TAILQ_HEAD_INITIALIZER(demands); /* oldest first */
static struct hash_index by_name;
static struct grpc_call *stream; /* NULL between streams */
static bool flush_posted;

static void send_subscription(const char *name, bool wanted)
{
    Xds__Request request = XDS__REQUEST__INIT;
    request.type_url = XDS_ADDRESS_URL;
    request.subscribe = request.unsubscribe = (char **)&name;
    request.n_subscribe = wanted;
    request.n_unsubscribe = !wanted;
    grpc_send(stream, &request.base);
}

static void drop_demand(struct demand *demand)
{
    if (demand->subscribed && !demand->is_resource)
        send_subscription(demand->name, false);
    TAILQ_REMOVE(&demands, demand, link);
    hash_index_remove(&by_name, hash_text(demand->name), demand);
    free(demand);
}

static void send_demands(void)
{
    for (struct demand *demand = TAILQ_FIRST(&demands), *next; demand; demand = next) {
        next = TAILQ_NEXT(demand, link);
        if (by_name.count > DEMANDS_KEPT) {
            drop_demand(demand);
            continue;
        }
        if (!stream || demand->state != DEMAND_UNSENT)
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

static struct demand *add_demand(const char *name)
{
    struct demand *demand = by_name.count < DEMANDS_MOST
                                ? hash_index_intern(&by_name, name, offsetof(struct demand, name))
                                : NULL;
    if (demand)
        TAILQ_INSERT_TAIL(&demands, demand, link);
    return demand;
}

bool xds_demand_ask(const char *name)
{
    static struct task flush = {.run = run_flush};
    pthread_mutex_lock(&lock);
    struct demand *demand = hash_index_find_text(&by_name, name, offsetof(struct demand, name));
    if (!demand)
        demand = add_demand(name);
    else if (stream && clock_monotonic_ms() - demand->since_ms >= ASK_AGAIN_AFTER_MS)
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
    struct demand *demand = hash_index_find_text(&by_name, name, offsetof(struct demand, name));
    if (demand) {
        demand->state = DEMAND_ANSWERED;
        demand->since_ms = clock_monotonic_ms();
        demand->is_resource = is_resource;
    }
    pthread_mutex_unlock(&lock);
}

void xds_demand_set_stream(struct grpc_call *call)
{
    pthread_mutex_lock(&lock);
    stream = call;
    for (struct demand *demand = TAILQ_FIRST(&demands); !call && demand;
         demand = TAILQ_NEXT(demand, link)) {
        demand->subscribed = false;
        if (demand->state == DEMAND_SENT)
            demand->state = DEMAND_UNSENT;
    }
    send_demands();
    pthread_mutex_unlock(&lock);
}
