#include "mesh/endpoints.h"

#include "base/name.h"

const char *workload_scope(const struct workload *workload, enum balance_scope scope)
{
    switch (scope) {
    case SCOPE_REGION:
        return workload->labels.region;
    case SCOPE_ZONE:
        return workload->labels.zone;
    case SCOPE_SUBZONE:
        return workload->subzone;
    case SCOPE_NODE:
        return workload->node;
    case SCOPE_CLUSTER:
        return workload->labels.cluster;
    case SCOPE_NETWORK:
        break;
    }
    return workload->network;
}

struct endpoints *endpoints_new(const char *key)
{
    struct endpoints *endpoints = calloc(1, sizeof *endpoints);
    if (endpoints && (endpoints->key = name_intern(key)))
        return endpoints;
    free(endpoints);
    return NULL;
}

void endpoints_free(struct endpoints *endpoints)
{
    name_unref(endpoints->key);
    free(endpoints->workloads);
    free(endpoints);
}

/* Names are interned, so their addresses give an order that keeps equal ones together. */
static int compare_addresses(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static int compare_scopes(const struct balancing *order, size_t depth, const struct workload *a,
                          const struct workload *b)
{
    int sign = 0;
    for (size_t i = 0; sign == 0 && i < depth; i++)
        sign = compare_addresses(workload_scope(a, order->scopes[i]),
                                 workload_scope(b, order->scopes[i]));
    return sign;
}

static int compare_workloads(const void *a_slot, const void *b_slot, void *context)
{
    const struct balancing *order = context;
    const struct workload *a = *(const struct workload *const *)a_slot;
    const struct workload *b = *(const struct workload *const *)b_slot;
    if (!order->allow_unhealthy && a->unhealthy != b->unhealthy)
        return a->unhealthy ? 1 : -1;
    int sign = compare_scopes(order, order->scope_count, a, b);
    return sign ? sign : compare_addresses(a, b);
}

static size_t place_of(struct endpoints *endpoints, const struct workload *workload)
{
    size_t low = 0;
    for (size_t high = endpoints->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_workloads(&endpoints->workloads[middle], &workload, &endpoints->order) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void count_capacity(struct endpoints *endpoints, uint32_t capacity)
{
    if (capacity > endpoints->most_capacity) {
        endpoints->most_capacity = capacity;
        endpoints->most_capacity_count = 0;
    }
    endpoints->most_capacity_count += capacity == endpoints->most_capacity;
}

bool endpoints_add(struct endpoints *endpoints, const struct workload *workload)
{
    if (endpoints->count == endpoints->room) {
        size_t room = endpoints->room + endpoints->room / 2 + 3;
        const struct workload **grown = reallocarray(endpoints->workloads, room, sizeof(void *));
        if (!grown)
            return false;
        endpoints->workloads = grown;
        endpoints->room = room;
    }
    size_t place = place_of(endpoints, workload);
    const struct workload **slot = endpoints->workloads + place;
    memmove(slot + 1, slot, (endpoints->count++ - place) * sizeof(void *));
    *slot = workload;
    count_capacity(endpoints, workload->capacity);
    return true;
}

void endpoints_remove(struct endpoints *endpoints, const struct workload *workload)
{
    size_t place = place_of(endpoints, workload);
    if (place == endpoints->count || endpoints->workloads[place] != workload)
        return;
    const struct workload **slot = endpoints->workloads + place;
    memmove(slot, slot + 1, (--endpoints->count - place) * sizeof(void *));
    if (workload->capacity == endpoints->most_capacity && --endpoints->most_capacity_count == 0) {
        endpoints->most_capacity = 0;
        for (size_t i = 0; i < endpoints->count; i++)
            count_capacity(endpoints, endpoints->workloads[i]->capacity);
    }
}

struct balancing endpoints_order_for(const struct service *service)
{
    struct balancing order = service->balancing;
    if (order.mode == BALANCE_STANDARD)
        order.scope_count = 0;
    return order;
}

bool endpoints_are_in_order(const struct endpoints *endpoints, const struct balancing *order)
{
    return endpoints->order.allow_unhealthy == order->allow_unhealthy &&
           endpoints->order.scope_count == order->scope_count &&
           memcmp(endpoints->order.scopes, order->scopes, order->scope_count) == 0;
}

const struct workload **endpoints_sorted(const struct endpoints *endpoints,
                                         const struct balancing *order)
{
    const struct workload **sorted = calloc(endpoints->room + 1, sizeof(void *));
    if (sorted && endpoints->count > 0) {
        memcpy(sorted, endpoints->workloads, endpoints->count * sizeof(void *));
        qsort_r(sorted, endpoints->count, sizeof(void *), compare_workloads, (void *)order);
    }
    return sorted;
}

/* The first place whose endpoint compares with the client as `least_sign` or more. */
static size_t run_bound(const struct endpoints *endpoints, const struct workload *client,
                        size_t depth, int least_sign)
{
    const struct balancing *order = &endpoints->order;
    size_t low = 0;
    for (size_t high = endpoints->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        const struct workload *workload = endpoints->workloads[middle];
        bool left_out = workload->unhealthy && !order->allow_unhealthy;
        if (!left_out && compare_scopes(order, depth, workload, client) < least_sign)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct endpoint_run endpoints_near(const struct endpoints *endpoints, const struct workload *client,
                                   size_t depth)
{
    size_t begin = depth ? run_bound(endpoints, client, depth, 0) : 0;
    size_t end = run_bound(endpoints, client, depth, 1);
    return (struct endpoint_run){begin < end ? endpoints->workloads + begin : NULL, end - begin};
}
