/* How sources make records. A draft borrows plain text and arrays; its record copies them all. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "mesh/records.h"

enum {
    WORKLOAD_MOST_IPS = UINT8_MAX,
    WORKLOAD_MOST_POLICIES = UINT16_MAX,
};

/* Here and in the drafts, NULL text counts as "", unless it is in an array or a gateway. */
struct record_label {
    enum record_origin origin;
    const char *key;
    const char *version;
};

struct workload_draft {
    struct workload_labels labels; /* an identity of NULL is made from the other fields */
    const char *network;
    const char *node;
    const char *subzone;
    struct workload_traits traits;
    const struct ip *ips;
    size_t ip_count;
    const char *const *policies;
    size_t policy_count;
    uint32_t capacity;
    bool hbone;
    bool unhealthy;
    bool is_stand_in;
    bool is_locked_out;
};

/* Both return NULL, with the cause, when out of memory or past a limit. */
struct record *workload_new(struct record_label label, const struct workload_draft *draft,
                            struct error *error);
struct record *service_new(struct record_label label, const struct service *draft,
                           struct error *error);

/* Sorts memberships by key, so that replicas have equal traits however a source orders them. */
void memberships_sort(struct membership *memberships, size_t count);
