/* The workloads that list one service key, whether or not the service has arrived.
 *
 * They are kept sorted by health and then by the service's routing preferences, so those that suit
 * a client are a run that a binary search finds, however many there are. */
#pragma once

#include "mesh/records.h"

struct endpoints {
    const char *key;               /* a name */
    const struct service *service; /* the one in force under the key, or NULL */
    size_t service_count;          /* one for each origin at most */
    const struct workload **workloads;
    size_t count;
    size_t room;
    struct balancing order; /* what they are sorted by. It lags a changed service for a moment */
    uint32_t most_capacity;
    size_t most_capacity_count;
};

struct endpoint_run {
    const struct workload *const *workloads;
    size_t count;
};

/* NULL when out of memory. */
struct endpoints *endpoints_new(const char *key);
void endpoints_free(struct endpoints *endpoints);
/* Takes no reference. False when out of memory. */
bool endpoints_add(struct endpoints *endpoints, const struct workload *workload);
/* Removes one entry of `workload`, if there is any. */
void endpoints_remove(struct endpoints *endpoints, const struct workload *workload);

/* The order that suits a service: its health policy, and its scopes if its mode uses them. */
struct balancing endpoints_order_for(const struct service *service);
bool endpoints_are_in_order(const struct endpoints *endpoints, const struct balancing *order);
/* An array of endpoints->room from malloc, or NULL. Only reads, so it needs no write lock. */
const struct workload **endpoints_sorted(const struct endpoints *endpoints,
                                         const struct balancing *order);

/* Those healthy enough that share the first `depth` scopes of the order with `client`. */
struct endpoint_run endpoints_near(const struct endpoints *endpoints, const struct workload *client,
                                   size_t depth);
/* A name. */
const char *workload_scope(const struct workload *workload, enum balance_scope scope);
