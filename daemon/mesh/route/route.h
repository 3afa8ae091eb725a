/* Where a connection goes. Pure functions of the mesh. */
#pragma once

#include "base/error.h"
#include "base/reason.h"
#include "mesh/mesh.h"

enum {
    PORT_OUTBOUND = 15001,
    PORT_PLAINTEXT = 15006,
    PORT_HBONE = 15008,
    PORT_SOCKS5 = 15080,
    ROUTE_MOST_ENDPOINTS = 4,
    ROUTE_MOST_CANDIDATES = 6, /* leaves places for a hostname's further addresses */
};

enum route_protocol {
    ROUTE_TCP,
    ROUTE_HBONE,
    ROUTE_DOUBLE_HBONE
};

/* As /config_dump names it. */
static inline const char *route_protocol_name(enum route_protocol protocol)
{
    return protocol == ROUTE_TCP ? "TCP" : protocol == ROUTE_HBONE ? "HBONE" : "DOUBLEHBONE";
}

/* Who may answer: the hop's own identity (NULL if there is none to expect) and the subject
 * alternative names of the service that it was picked from. All are names. */
struct expected_peer {
    const char *identity;
    const char *const *alternatives;
    size_t alternative_count;
};

/* One way to reach the destination. Its pointers last as long as its plan. */
struct route {
    enum route_protocol protocol;
    struct address next_hop;
    /* If not NULL, next_hop.ip comes from this hostname, and holds only the family to prefer. So
     * does authority.ip, unless the next hop is a waypoint. */
    const char *resolve;
    bool to_waypoint;
    struct address authority;         /* of the CONNECT */
    const char *authority_hostname;   /* double HBONE: stands in place of authority.ip */
    struct expected_peer peer;        /* at the next hop */
    struct expected_peer inner_peer;  /* double HBONE: at the far end of the inner tunnel */
    const struct workload *workload;  /* the destination for telemetry; may be NULL */
    const struct service *sources[2]; /* keep the alternatives of the two peers alive */
};

struct route_plan {
    struct route candidates[ROUTE_MOST_CANDIDATES]; /* best first, all within the locality rules */
    size_t count;
    const struct service *service;  /* for telemetry, or NULL. Set on failure too */
    bool is_unregistered;           /* no workload or service has the address. Likewise */
    char wanted[2 * HOSTNAME_SIZE]; /* the first lookup that missed, for mesh_demand; or "" */
};

struct outbound_query {
    const struct workload *source;
    struct ip source_ip;
    struct address destination;
    uint64_t dice; /* seeds every random choice */
    /* If not NULL, is told the reason for each step, as a sentence. */
    void (*trace)(void *context, const char *reason);
    void *trace_context;
};

/* Fills `plan`, which holds references and outlives the lock. Release it whatever the result. */
enum reason route_outbound(const struct mesh *mesh, const struct outbound_query *query,
                           struct route_plan *plan, struct error *error);
/* Shows every endpoint and weighted waypoint that some draw could give, perhaps more than once. */
void route_visit_all(const struct mesh *mesh, const struct outbound_query *query,
                     void (*visit)(void *context, const struct route *route), void *context);
/* For a plan that is_unregistered, under EGRESS_REGISTRY_ONLY. */
void route_describe_egress_denial(const struct ip *ip, struct error *out);
/* False for plaintext into a mesh range, and for a workload that is locked out. Ask again once a
 * hostname has been resolved. */
bool route_is_permitted(const struct mesh *mesh, const struct route *route, struct error *error);
/* Adds a copy of `route` and returns it. NULL if the plan is full or has that hop already. */
const struct route *route_plan_add(struct route_plan *plan, const struct route *route);
void route_plan_release(struct route_plan *plan);

struct inbound_query {
    const struct workload *local;
    struct ip local_ip;         /* at which the tunnel arrived */
    const char *authority;      /* as the peer sent it */
    const char *forwarded_host; /* the service that the client says it addressed, or NULL */
    const char *client_identity;
    /* A cloud may translate an address of the machine's record to one that the machine has. */
    bool is_machine;
};

struct inbound_route {
    struct address target; /* what is authorized: the final port, at local_ip or what became it */
    bool proxy_protocol;   /* write a PROXY header that names `addressed` */
    struct address addressed;
    const struct service *service; /* for telemetry, or NULL. Lasts until the mesh is unlocked */
};

/* For a CONNECT. Fails with REASON_BAD_REQUEST (400) or REASON_NO_ROUTE (503). */
enum reason route_inbound(const struct mesh *mesh, const struct inbound_query *query,
                          struct inbound_route *out, struct error *error);
/* The service of `local` that a plaintext connection to `port` was most likely for, or NULL. */
const struct service *route_guess_service(const struct mesh *mesh, const struct workload *local,
                                          uint16_t port);
/* The proxy's own ports, which would make a loop. */
bool route_port_is_illegal(uint16_t port, bool socks5_enabled);
