/* The store of workloads, services and policies, and its lookups. No I/O.
 * A record returned by a lookup lasts until the mesh is unlocked, unless the caller refs it. */
#pragma once

#include "mesh/records.h"

struct mesh;

/* The daemon's one mesh. Workers read it briefly under a lock; only the control thread writes.
 * A waiting writer goes before new readers, so a thread must never take the lock twice. */
const struct mesh *mesh_lock(void);
void mesh_unlock(void);

/* `on_change` runs on the writing thread after each batch of updates, with the mesh unlocked. */
void mesh_observe(void (*on_change)(void));
/* Grows whenever a policy is added, replaced, removed or overdue, or mesh ranges are loaded. */
uint64_t mesh_policy_generation(const struct mesh *mesh);

/* The record of a local pod: on this node, with this name, namespace and service account. */
const struct workload *mesh_find_local(const struct mesh *mesh, const char *name,
                                       const char *namespace, const char *service_account);
/* Walks the records that mesh_find_local may give. `*position` starts at 0. */
const struct workload *mesh_next_local(const struct mesh *mesh, size_t *position);
const struct workload *mesh_find_workload(const struct mesh *mesh, const char *network,
                                          const struct ip *ip);
/* By the hostname that stands in for its address. */
const struct workload *mesh_find_workload_named(const struct mesh *mesh, const char *namespace,
                                                const char *hostname);
/* Whether any workload whose `node` is this node's name has this identity. */
bool mesh_node_has_identity(const struct mesh *mesh, const char *identity);

/* The service that a client in `namespace` reaches at this VIP or, failing that, range. */
const struct service *mesh_find_service(const struct mesh *mesh, const char *network,
                                        const struct ip *ip, const char *namespace);
/* By "NAMESPACE/HOSTNAME", whoever may see it. */
const struct service *mesh_find_service_by_key(const struct mesh *mesh, const char *key);

struct hostname_query {
    const char *hostname;            /* in any letter case */
    const char *namespace;           /* the client's */
    const char *preferred_namespace; /* breaks ties; may be NULL */
    bool needs_address;              /* skip services that have no VIP */
};
const struct service *mesh_find_service_named(const struct mesh *mesh,
                                              const struct hostname_query *query);

const struct record *mesh_find_record(const struct mesh *mesh, enum record_kind kind,
                                      enum record_origin origin, const char *key);
/* Walks all records of a kind, and returns NULL at the end. `*position` starts at 0. */
const struct record *mesh_next_record(const struct mesh *mesh, enum record_kind kind,
                                      size_t *position);
size_t mesh_record_count(const struct mesh *mesh, enum record_kind kind);

/* The listed mesh range that holds `ip`, or NULL. Nothing is sent there in plaintext. */
const struct cidr *mesh_find_range(const struct mesh *mesh, const struct ip *ip);

/* With on-demand xDS, asks for "NETWORK/IP", a uid or "NAMESPACE/HOSTNAME", and returns true while
 * the answer is awaited; the observer runs when it comes. Otherwise false. From any thread, with
 * the mesh unlocked. */
bool mesh_demand(const char *resource);
/* Whether on-demand xDS is in use. */
bool mesh_is_on_demand(void);
