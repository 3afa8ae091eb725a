/* The store of workloads, services and policies, and its lookups. No I/O.
 * A record returned by a lookup lasts until the mesh is unlocked, unless the caller refs it. */
#pragma once

#include "mesh/records.h"

struct mesh;
struct mesh_change;

/* The daemon's one mesh. Workers read it briefly under a lock; only the control thread writes.
 * A waiting writer goes before new readers, so a thread must never take the lock twice. */
const struct mesh *mesh_lock(void);
void mesh_unlock(void);

/* What decisions need to know of this node. The text stays the caller's. */
struct mesh_options {
    const char *network;
    const char *node_name;
    const char *cluster_domain;
    const char *preferred_service_namespace;
    const char *alias_domains; /* beside a workload's own trust domain. Read only if: */
    bool federates;            /* clients may be of yet other ones */
    bool ipv6_enabled;
    bool socks5_enabled;
    bool dials_application_port; /* for a tunnel to a workload, in place of 15008 */
    bool has_control_plane;      /* without one, a policy that is missing will never come */
    int64_t policy_wait_ms;
    bool is_copy; /* of another process's mesh, which has set the arrivals and the times */
};

/* Before the first record is added. */
void mesh_configure(const struct mesh_options *options);
const struct mesh_options *mesh_options(const struct mesh *mesh);

/* What becomes of a connection to an address that no workload or service has. */
enum egress_mode {
    EGRESS_ALLOW_ANY,
    EGRESS_DRY_RUN, /* it leaves, and is marked as one that would not */
    EGRESS_REGISTRY_ONLY,
};
/* Stands where a policy's name would, in logs and metrics. */
#define EGRESS_POLICY_TITLE "outboundTrafficPolicy"

/* From the control thread, at any time. A change counts as one of policy, and is announced. */
void mesh_set_egress(enum egress_mode mode);
enum egress_mode mesh_egress(const struct mesh *mesh);

/* Any callback may be NULL. All run with the mesh unlocked and, but for on_demand, on the control
 * thread. */
struct mesh_observer {
    /* After each batch of updates. */
    void (*on_change)(void);
    /* Once: the source has sent the whole mesh, so that pods can be served. */
    void (*on_synced)(void);
    /* A workload whose `node` is this node came (`before` is NULL), changed, or went. */
    void (*on_node_workload)(const struct workload *before, const struct workload *after);
    /* For a copy of the mesh: a change has been applied, and a listed policy has become overdue. */
    void (*on_commit)(const struct mesh_change *change, bool with_ranges);
    void (*on_overdue)(void);
    /* Stands behind mesh_demand. An observer that has it turns on-demand lookups on. */
    bool (*on_demand)(const char *resource);
    SLIST_ENTRY(mesh_observer) listed;
};

/* Before any pod is served. `observer` stays the caller's, for good. */
void mesh_observe(struct mesh_observer *observer);

bool mesh_is_synced(const struct mesh *mesh);
/* Whether a control plane has yet to send the whole mesh for the first time. */
bool mesh_awaits_first_sync(const struct mesh *mesh);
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

const struct cidr *mesh_ranges(const struct mesh *mesh, size_t *count);
/* The listed mesh range that holds `ip`, or NULL. Nothing is sent there in plaintext. */
const struct cidr *mesh_find_range(const struct mesh *mesh, const struct ip *ip);

/* With on-demand xDS, asks for "NETWORK/IP", a uid or "NAMESPACE/HOSTNAME", and returns true while
 * the answer is awaited; the observer runs when it comes. Otherwise false. From any thread, with
 * the mesh unlocked. */
bool mesh_demand(const char *resource);
/* Whether on-demand xDS is in use. */
bool mesh_is_on_demand(const struct mesh *mesh);
