/* Workloads and services. Records are immutable once shared, and reference-counted, so a flow can
 * keep one after the mesh has replaced it. Their text fields are names (base/name.h), "" if unset.
 * mesh/record_copy.c lists every field.
 */
#pragma once

#include "base/address.h"

#include <stdatomic.h>

enum record_kind {
    RECORD_WORKLOAD,
    RECORD_SERVICE,
    RECORD_POLICY,
    RECORD_KIND_COUNT
};

/* Records of both origins live side by side. Where a lookup must choose, xDS wins. */
enum record_origin {
    ORIGIN_LOCAL,
    ORIGIN_XDS,
    ORIGIN_COUNT
};

/* The first member of every workload, service and policy. */
struct record {
    /* A workload's uid, "NAMESPACE/HOSTNAME" or "NAMESPACE/NAME". Its version follows its NUL. Not
     * a name: no two records would share it. */
    const char *key;
    atomic_uint references;
    uint8_t kind;   /* enum record_kind */
    uint8_t origin; /* enum record_origin */
    bool held;      /* by the mesh. This and `marked` are the control thread's alone */
    bool marked;    /* for a sweep */
};

enum workload_type {
    WORKLOAD_DEPLOYMENT,
    WORKLOAD_CRONJOB,
    WORKLOAD_POD,
    WORKLOAD_JOB
};

/* What telemetry says about a workload. */
struct workload_labels {
    const char *name;
    const char *namespace;
    const char *identity; /* its SPIFFE ID */
    const char *workload_name;
    const char *canonical_name;
    const char *canonical_revision;
    const char *cluster;
    const char *region;
    const char *zone;
    enum workload_type type;
};

/* A reference to a waypoint or to the gateway of a network. */
struct gateway {
    const char *scope;    /* the namespace of `hostname`, or else the network of `ip` */
    const char *hostname; /* "" if it is known by `ip` */
    struct ip ip;
    uint16_t port;
    uint32_t weight; /* among weighted waypoints */
};

struct port_mapping {
    uint16_t service_port;
    uint16_t target_port;
};

struct port_map {
    const struct port_mapping *mappings;
    size_t count;
};

/* Makes a workload an endpoint of a service. */
struct membership {
    const char *service_key;
    struct port_map ports;
};

struct listed_policy {
    const char *key;
    int64_t since_ms; /* from when it counts as awaited, by the monotonic clock; under the mesh's
                         lock */
};

enum application_tunnel {
    APPLICATION_TUNNEL_ABSENT,
    APPLICATION_TUNNEL_PLAIN,
    APPLICATION_TUNNEL_PROXY,
};

/* What replicas have in common. Workloads with equal traits share one copy. */
struct workload_traits {
    const char *trust_domain;
    const char *service_account;
    const char *hostname;
    const struct gateway *waypoint; /* both may be NULL */
    const struct gateway *network_gateway;
    const struct membership *memberships;
    size_t membership_count;
    enum application_tunnel application_tunnel;
    uint16_t application_port; /* 0 keeps the port */
    bool native_tunnel;
    bool host_network;
};

struct workload {
    struct record record;
    struct workload_labels labels;
    const char *network;
    const char *node;
    const char *subzone;
    const struct workload_traits *traits;
    struct listed_policy *policies;
    uint32_t capacity;
    uint32_t arrival; /* the mesh's: of two equal claims to an IP, the later wins */
    uint16_t policy_count;
    uint8_t ip_count;
    bool hbone : 1;
    bool unhealthy : 1;
    bool is_stand_in : 1;   /* for a record that was refused; only its addresses are known */
    bool is_locked_out : 1; /* nothing connects to it */
    _Alignas(struct listed_policy) struct ip ips[]; /* the listed policies follow them */
};

/* The next three are numbered as on the wire. */
enum balance_scope {
    SCOPE_REGION = 1,
    SCOPE_ZONE,
    SCOPE_SUBZONE,
    SCOPE_NODE,
    SCOPE_CLUSTER,
    SCOPE_NETWORK,
};

enum balance_mode {
    BALANCE_STANDARD,
    BALANCE_STRICT,
    BALANCE_FAILOVER,
    BALANCE_PASSTHROUGH
};

enum ip_families {
    FAMILIES_AUTOMATIC,
    FAMILIES_V4,
    FAMILIES_V6,
    FAMILIES_DUAL
};

enum {
    BALANCE_MOST_SCOPES = 16
};

struct balancing {
    bool present;
    bool allow_unhealthy;
    uint8_t mode; /* enum balance_mode */
    uint8_t scope_count;
    uint8_t scopes[BALANCE_MOST_SCOPES]; /* enum balance_scope, most important first */
};

/* A VIP is a range of one address. */
struct service_address {
    const char *network;
    struct cidr range;
};

struct service {
    struct record record;
    const char *name;
    const char *namespace;
    const char *hostname;
    const struct service_address *addresses;
    size_t address_count;
    struct port_map ports;
    const char *const *alternative_names;
    size_t alternative_name_count;
    const struct gateway *waypoint; /* or NULL */
    const struct gateway *weighted_waypoints;
    size_t weighted_waypoint_count;
    struct balancing balancing;
    enum ip_families families;
    bool canonical;
    bool namespace_only; /* hidden from clients in other namespaces */
    bool is_stand_in;    /* as for a workload */
    /* These are the mesh's own, and valid only while it holds the service. */
    struct endpoints *endpoints;
    uint64_t arrival; /* of two equal claims to a VIP or a hostname, the earlier wins */
};

/* Records that no mesh holds, for labels that came in baggage or from a predecessor. The text is
 * copied, and NULL counts as "". They return NULL when out of memory. */
const struct workload *workload_from_labels(const struct workload_labels *labels);
const struct service *service_from_labels(const char *name, const char *namespace,
                                          const char *hostname);

/* All four take NULL. */
const struct workload *workload_ref(const struct workload *workload);
void workload_unref(const struct workload *workload);
const struct service *service_ref(const struct service *service);
void service_unref(const struct service *service);

struct record *record_ref(const struct record *record);
void record_unref(const struct record *record);
const char *record_version(const struct record *record);

bool workload_has_ip(const struct workload *workload, const struct ip *ip);
/* NULL if it has none of that family. */
const struct ip *workload_first_ip(const struct workload *workload, bool v4);
/* NULL unless the workload is an endpoint of the service. */
const struct membership *workload_membership(const struct workload *workload,
                                             const struct service *service);
/* The workload's own mapping of the port, or else the service's. 0 if there is none. */
uint16_t workload_target_port(const struct workload *workload, const struct service *service,
                              uint16_t service_port);
/* NULL if the port is not listed. */
const struct port_mapping *port_map_find(const struct port_map *map, uint16_t service_port);
bool service_address_is_vip(const struct service_address *address);
bool service_allows_family(const struct service *service, bool v4);

static inline struct cidr cidr_of_host(const struct ip *ip)
{
    return (struct cidr){*ip, ip_is_v4(ip) ? 32 : 128};
}
