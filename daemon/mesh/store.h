/* The inside of the mesh: its indexes, and the hashes that they are keyed by. */
#pragma once

#include "base/hash_index.h"
#include "mesh/authz/policy.h"
#include "mesh/mesh_change.h"

enum {
    PREFIX_LENGTH_COUNT = 129
};

struct mesh {
    struct hash_index by_key[RECORD_KIND_COUNT]; /* these own the references */
    struct hash_index workloads_by_ip;
    struct hash_index workloads_by_hostname;
    struct hash_index local_workloads_by_name;
    struct hash_index services_by_range; /* VIPs too */
    struct hash_index services_by_hostname;
    struct hash_index endpoints_by_key;
    struct hash_index policies_by_scope;
    /* How many service addresses have each prefix length, for IPv6 and for IPv4. */
    size_t range_lengths[2][PREFIX_LENGTH_COUNT];
    struct cidr *ranges;
    size_t range_count;
    uint64_t policy_generation;
    uint64_t arrivals;
    bool is_synced;
    enum egress_mode egress;
    struct mesh_options options;
    SLIST_HEAD(, mesh_observer) observers;
};

/* Runs the statement that follows for each `observer` that has this callback. */
#define EACH_OBSERVER(mesh, callback)                                                              \
    for (const struct mesh_observer *observer = SLIST_FIRST(&(mesh)->observers); observer;         \
         observer = SLIST_NEXT(observer, listed))                                                  \
        if (observer->callback)

/* For the control thread, which may read without the lock since no other thread writes. */
struct mesh *store_for_writer(void);
/* Released by mesh_unlock. */
void store_lock_for_writing(void);

/* Both need the write lock. A failed link, for lack of memory, leaves nothing behind. Neither
 * touches references. */
bool store_link(struct mesh *mesh, struct record *record);
void store_unlink(struct mesh *mesh, struct record *record);

struct endpoints *store_endpoints(const struct mesh *mesh, const char *key);
/* Of the network address alone: host bits do not count. */
uint32_t store_hash_range(const char *network, const struct cidr *range);
/* The same for any letter case. */
uint32_t store_hash_hostname(const char *hostname);
uint32_t store_hash_scope(enum policy_scope scope, const char *namespace);
