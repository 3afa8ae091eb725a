/* The store of workloads, services and policies, and its lookups. No I/O.
 * A record returned by a lookup lasts until the mesh is unlocked, unless the caller refs it. */
#pragma once

#include "mesh/records.h"

struct mesh;

/* The daemon's one mesh. Workers read it briefly under a lock; only the control thread writes. */
const struct mesh *mesh_lock(void);
void mesh_unlock(void);

/* `on_change` runs on the writing thread after each batch of updates, with the mesh unlocked. */
void mesh_observe(void (*on_change)(void));
/* Grows whenever a policy is added, replaced or removed. */
uint64_t mesh_policy_generation(const struct mesh *mesh);

/* The record of a local pod: on this node, with this name, namespace and service account. */
const struct workload *mesh_find_local(const struct mesh *mesh, const char *name,
                                       const char *namespace, const char *service_account);
const struct workload *mesh_find_workload(const struct mesh *mesh, const char *network,
                                          const struct ip *ip);

/* With on-demand xDS, asks for "NETWORK/IP", a uid or "NAMESPACE/HOSTNAME", and returns true while
 * the answer is awaited; the observer runs when it comes. Otherwise false. From any thread, with
 * the mesh unlocked. */
bool mesh_demand(const char *resource);
/* Whether on-demand xDS is in use. */
bool mesh_is_on_demand(void);
