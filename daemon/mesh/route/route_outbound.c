#include "base/dice.h"
#include "mesh/endpoints.h"
#include "mesh/route/balance.h"
#include "mesh/route/gateway.h"

enum {
    MOST_TRACED_DROPS = 20
};

struct planner {
    const struct mesh *mesh;
    const struct outbound_query *query;
    struct route_plan *plan;
    struct error *error; /* why the latest candidate was dropped */
    uint64_t dice;
    bool is_for_service; /* a service's route, in which endpoints' waypoints have no part */
    /* If not NULL, gets the routes in place of the plan, and those that were not drawn too. */
    void (*visit)(void *context, const struct route *route);
    void *visit_context;
};

enum gateway_role {
    ROLE_WAYPOINT,
    ROLE_NETWORK_GATEWAY
};

/* A workload to dial, and how it was found. */
struct upstream {
    const struct workload *workload;
    const struct service *service; /* that it was picked from, or NULL */
    uint16_t port;
    struct ip addressed; /* preferred within its family, if the workload has it */
    bool v4;             /* the family to keep, if the workload has it */
};

struct upstreams {
    struct upstream list[ROUTE_MOST_ENDPOINTS];
    size_t count;
};

static void PRINTF_LIKE(2, 3) tell(const struct planner *planner, const char *format, ...)
{
    struct error reason;
    FORMAT_INTO(reason.text, format);
    planner->query->trace(planner->query->trace_context, reason.text);
}

/* Arguments are evaluated only if someone listens. */
#define TRACE(planner, ...) ((planner)->query->trace ? tell(planner, __VA_ARGS__) : (void)0)

static const struct ip *first_ip(const struct workload *workload, const struct service *service,
                                 bool v4)
{
    return !service || service_allows_family(service, v4) ? workload_first_ip(workload, v4) : NULL;
}

/* Policies at the next hop see the tunnel's source address. So the other family is for a workload
 * that lacks this one, and never for a second try. */
static const struct ip *choose_ip(const struct upstream *upstream)
{
    const struct ip *own = first_ip(upstream->workload, upstream->service, upstream->v4);
    if (workload_has_ip(upstream->workload, &upstream->addressed) &&
        (!own || ip_is_v4(&upstream->addressed) == upstream->v4))
        return &upstream->addressed;
    return own ? own : first_ip(upstream->workload, upstream->service, !upstream->v4);
}

static void trace_undrawn(const struct planner *planner, const struct balance_query *query,
                          const struct workload *const *picks, size_t pick_count)
{
    const struct endpoints *endpoints = query->service->endpoints;
    size_t dropped = 0;
    for (size_t i = 0; i < endpoints->count; i++) {
        const struct workload *endpoint = endpoints->workloads[i];
        const char *why = balance_why_dropped(query, endpoint, pick_count > 0 ? picks[0] : NULL);
        if (why && dropped++ < MOST_TRACED_DROPS)
            tell(planner, "endpoint %s is dropped: %s", endpoint->record.key, why);
    }
    if (dropped > MOST_TRACED_DROPS)
        tell(planner, "%zu more endpoints are dropped", dropped - MOST_TRACED_DROPS);
    if (endpoints->count > dropped + pick_count)
        tell(planner, "%zu more endpoints could have been drawn",
             endpoints->count - dropped - pick_count);
}

/* Call after setting the planner's error. */
static void trace_error(const struct planner *planner)
{
    TRACE(planner, "a candidate is dropped: %s", planner->error->text);
}

static struct upstreams find_upstreams(struct planner *planner, struct addressee addressee,
                                       struct address addressed, bool v4, bool is_gateway)
{
    struct upstreams found = {0};
    const struct service *service = addressee.service;
    if (!service) {
        found.list[found.count++] =
            (struct upstream){addressee.workload, NULL, addressed.port, addressed.ip, v4};
        return found;
    }
    struct balance_query query = {.service = service,
                                  .client = planner->query->source,
                                  .port = addressed.port,
                                  .v4 = v4,
                                  .is_gateway = is_gateway,
                                  .dice = &planner->dice};
    const struct workload *picks[ROUTE_MOST_ENDPOINTS];
    found.count = balance_pick(&query, picks, ARRAY_LENGTH(picks));
    for (size_t i = 0; i < found.count; i++) {
        uint16_t port = balance_target_port(&query, picks[i]);
        found.list[i] = (struct upstream){picks[i], service, port, addressed.ip, v4};
        TRACE(planner, "endpoint %s of %s is drawn, at port %u", picks[i]->record.key,
              service->record.key, port);
    }
    if (planner->query->trace)
        trace_undrawn(planner, &query, picks, found.count);
    if (found.count == 0 && !port_map_find(&service->ports, addressed.port))
        error_set(planner->error, "no healthy upstream: service %s has no port %u",
                  service->record.key, addressed.port);
    else if (found.count == 0)
        error_set(planner->error, "no healthy upstream: no endpoint of %s can serve port %u%s",
                  service->record.key, addressed.port,
                  service->balancing.mode == BALANCE_STRICT ? " within its strict locality" : "");
    return found;
}

static void want(struct planner *planner, const struct gateway *missing)
{
    if (!*planner->plan->wanted)
        gateway_text(missing, planner->plan->wanted);
}

/* A reference that leads nowhere fails the connection: it is never bypassed. */
static struct upstreams find_gateway(struct planner *planner, const struct gateway *gateway,
                                     enum gateway_role role)
{
    const struct outbound_query *query = planner->query;
    const char *title = role == ROLE_WAYPOINT ? "waypoint" : "network gateway";
    struct addressee found =
        gateway_resolve(planner->mesh, gateway, query->source->labels.namespace);
    if (!found.workload && !found.service) {
        char text[GATEWAY_TEXT_SIZE];
        gateway_text(gateway, text);
        error_set(planner->error, "unknown %s: %s", title, text);
        trace_error(planner);
        want(planner, gateway);
        return (struct upstreams){0};
    }
    TRACE(planner, "the %s is %s", title,
          found.service ? found.service->record.key : found.workload->record.key);
    struct address addressed = {*gateway->hostname ? query->destination.ip : gateway->ip,
                                gateway->port};
    /* A waypoint's policies see the tunnel's source, so it too keeps the application's family. */
    bool v4 = ip_is_v4(&query->destination.ip);
    if (role != ROLE_WAYPOINT || !workload_first_ip(query->source, v4))
        v4 = ip_is_v4(&addressed.ip);
    return find_upstreams(planner, found, addressed, v4, true);
}

static struct expected_peer peer_of(const char *identity, const struct service *service)
{
    return (struct expected_peer){identity, service ? service->alternative_names : NULL,
                                  service ? service->alternative_name_count : 0};
}

/* Points `route` at the upstream. */
static bool aim(struct planner *planner, const struct upstream *upstream, struct route *route)
{
    const struct workload *workload = upstream->workload;
    const struct ip *ip = choose_ip(upstream);
    if (!ip && !*workload->traits->hostname) {
        error_set(planner->error, "no valid routing destination for workload %s",
                  workload->record.key);
        trace_error(planner);
        return false;
    }
    route->next_hop.ip = ip ? *ip : ip_wildcard(upstream->v4);
    route->next_hop.port = upstream->port;
    route->resolve = ip ? NULL : workload->traits->hostname;
    route->workload = workload;
    route->sources[0] = upstream->service;
    if (route->protocol != ROUTE_TCP)
        route->peer = peer_of(workload->labels.identity, upstream->service);
    return true;
}

static bool same_hop(const struct route *a, const struct route *b)
{
    return a->protocol == b->protocol && address_equal(&a->next_hop, &b->next_hop) &&
           address_equal(&a->authority, &b->authority) && a->resolve == b->resolve &&
           a->peer.identity == b->peer.identity;
}

const struct route *route_plan_add(struct route_plan *plan, const struct route *route)
{
    for (size_t i = 0; i < plan->count; i++)
        if (same_hop(&plan->candidates[i], route))
            return NULL;
    if (plan->count == ROUTE_MOST_CANDIDATES)
        return NULL;
    workload_ref(route->workload);
    service_ref(route->sources[0]);
    service_ref(route->sources[1]);
    plan->candidates[plan->count] = *route;
    return &plan->candidates[plan->count++];
}

bool route_is_permitted(const struct mesh *mesh, const struct route *route, struct error *error)
{
    if (route->workload && route->workload->is_locked_out)
        return error_set(error, "%s is locked out", route->workload->record.key);
    const struct cidr *range = NULL;
    if (route->protocol == ROUTE_TCP && !route->resolve)
        range = mesh_find_range(mesh, &route->next_hop.ip);
    return !range ||
           error_set(error, "%s is in the mesh range %s, which requires mutual TLS, but %s",
                     ip_text(&route->next_hop.ip).text, cidr_text(range).text,
                     route->workload ? "its workload's protocol is not HBONE"
                                     : "is no known workload");
}

void route_describe_egress_denial(const struct ip *ip, struct error *out)
{
    error_set(out,
              "connection closed due to policy rejection: " EGRESS_POLICY_TITLE
              " is REGISTRY_ONLY, and no workload, service or ServiceEntry has %s",
              ip_text(ip).text);
}

static void add_route(struct planner *planner, const struct route *route)
{
    if (!route_is_permitted(planner->mesh, route, planner->error))
        return;
    if (planner->visit)
        planner->visit(planner->visit_context, route);
    else
        route_plan_add(planner->plan, route);
}

static void add_across_networks(struct planner *planner, const struct upstream *remote)
{
    const struct workload *workload = remote->workload;
    const struct service *service = planner->is_for_service ? planner->plan->service : NULL;
    if (!service || !workload->traits->network_gateway) {
        error_set(planner->error, "workload %s is on network \"%s\", and %s", workload->record.key,
                  workload->network, service ? "has no gateway" : "only a service leads there");
        trace_error(planner);
        return;
    }
    TRACE(planner, "%s is on network \"%s\"", workload->record.key, workload->network);
    struct upstreams gateways =
        find_gateway(planner, workload->traits->network_gateway, ROLE_NETWORK_GATEWAY);
    for (size_t i = 0; i < gateways.count; i++) {
        struct route route = {
            .protocol = ROUTE_DOUBLE_HBONE,
            .authority = planner->query->destination,
            .authority_hostname = service->hostname,
            /* The gateway picks the endpoint, so only the service can say who may answer. */
            .inner_peer = peer_of(NULL, remote->service),
            .sources[1] = remote->service,
        };
        if (aim(planner, &gateways.list[i], &route))
            add_route(planner, &route);
    }
}

static bool is_remote(const struct planner *planner, const struct upstream *upstream)
{
    return upstream->workload->network != planner->query->source->network;
}

static void add_through_waypoint(struct planner *planner, const struct gateway *waypoint)
{
    struct upstreams instances = find_gateway(planner, waypoint, ROLE_WAYPOINT);
    for (size_t i = 0; i < instances.count; i++) {
        struct route route = {
            .protocol = ROUTE_HBONE, .to_waypoint = true, .authority = planner->query->destination};
        if (planner->is_for_service && is_remote(planner, &instances.list[i]))
            add_across_networks(planner, &instances.list[i]);
        else if (aim(planner, &instances.list[i], &route))
            add_route(planner, &route);
    }
}

static void add_direct(struct planner *planner, const struct upstream *upstream)
{
    struct route route = {.protocol = upstream->workload->hbone ? ROUTE_HBONE : ROUTE_TCP};
    if (!aim(planner, upstream, &route))
        return;
    if (route.protocol == ROUTE_HBONE) {
        route.authority = route.next_hop;
        if (!mesh_options(planner->mesh)->dials_application_port)
            route.next_hop.port = PORT_HBONE;
    }
    add_route(planner, &route);
}

static void add_upstream(struct planner *planner, const struct upstream *upstream)
{
    const struct outbound_query *query = planner->query;
    const struct gateway *waypoint = upstream->workload->traits->waypoint;
    if (is_remote(planner, upstream))
        add_across_networks(planner, upstream);
    else if (waypoint && !planner->is_for_service &&
             !gateway_includes(planner->mesh, waypoint, query->source, &query->source_ip))
        add_through_waypoint(planner, waypoint);
    else
        add_direct(planner, upstream);
}

/* Each replaces the one drawn so far with the chance of its share of the weights so far, which is a
 * fair draw in one pass. */
static const struct gateway *draw_waypoint(struct planner *planner, const struct service *service)
{
    const struct gateway *drawn = service->waypoint;
    uint64_t total = 0;
    for (size_t i = 0; i < service->weighted_waypoint_count; i++) {
        const struct gateway *waypoint = &service->weighted_waypoints[i];
        total += waypoint->weight;
        if (total > 0 && dice_next(&planner->dice) % total < waypoint->weight)
            drawn = waypoint;
    }
    return drawn;
}

static void add_service_waypoints(struct planner *planner, const struct service *service,
                                  const struct gateway *drawn)
{
    planner->is_for_service = true;
    add_through_waypoint(planner, drawn);
    for (size_t i = 0; planner->visit && i < service->weighted_waypoint_count; i++)
        if (service->weighted_waypoints[i].weight > 0)
            add_through_waypoint(planner, &service->weighted_waypoints[i]);
}

/* False if it is a service with no endpoint for the port. */
static bool add_addressee(struct planner *planner, struct addressee addressee)
{
    const struct address *destination = &planner->query->destination;
    const struct service *service = addressee.service;
    bool v4 = ip_is_v4(&destination->ip);
    struct upstreams drawn = find_upstreams(planner, addressee, *destination, v4, false);
    for (size_t i = 0; i < drawn.count; i++)
        add_upstream(planner, &drawn.list[i]);
    if (!planner->visit || !service || drawn.count == 0)
        return drawn.count > 0;
    struct balance_query query = {
        .service = service, .client = planner->query->source, .port = destination->port, .v4 = v4};
    for (size_t i = 0; i < service->endpoints->count; i++) {
        const struct workload *endpoint = service->endpoints->workloads[i];
        uint16_t port = balance_target_port(&query, endpoint);
        if (!balance_why_dropped(&query, endpoint, drawn.list[0].workload))
            add_upstream(planner, &(struct upstream){endpoint, service, port, destination->ip, v4});
    }
    return true;
}

static void make_plan(struct planner *planner)
{
    const struct outbound_query *query = planner->query;
    const struct workload *source = query->source;
    const struct address *destination = &query->destination;
    const char *namespace = source->labels.namespace;
    const struct mesh_options *options = mesh_options(planner->mesh);
    const struct service *service = NULL;
    if (ip_is_loopback(&destination->ip) &&
        route_port_is_illegal(destination->port, options->socks5_enabled)) {
        error_set(planner->error, "attempted recursive call to ourselves");
        return;
    }
    if (!mesh_find_workload(planner->mesh, options->network, &destination->ip)) {
        service = mesh_find_service(planner->mesh, options->network, &destination->ip, namespace);
        if (!service && mesh_is_on_demand(planner->mesh))
            want(planner, &(struct gateway){options->network, "", destination->ip, 0, 0});
    }
    planner->is_for_service = service != NULL;

    /* This also finds a service that shares its address with a workload, or is off NETWORK. */
    struct addressee found =
        addressee_at(planner->mesh, source->network, &destination->ip, namespace);
    /* Such a service leaves the workload what it cannot serve itself. */
    struct addressee sharer = {0};
    if (found.service && !service)
        sharer.workload = mesh_find_workload(planner->mesh, source->network, &destination->ip);
    if (sharer.workload && !port_map_find(&found.service->ports, destination->port))
        found = sharer;
    const struct service *named = service ? service : found.service;
    /* Passing it on as an unknown address would send mesh traffic in plaintext. */
    if (named ? named->is_stand_in : found.workload && found.workload->is_stand_in) {
        error_set(planner->error,
                  "%s belongs to %s, which the control plane sent in a form that was refused",
                  ip_text(&destination->ip).text,
                  named ? named->record.key : found.workload->record.key);
        return;
    }
    if (named) {
        TRACE(planner, "%s is service %s", ip_text(&destination->ip).text, named->record.key);
        planner->plan->service = service_ref(named);
        const struct gateway *waypoint = draw_waypoint(planner, named);
        /* The waypoint itself must be able to reach an endpoint that has the service's address. */
        if (waypoint && (!sharer.workload ||
                         !gateway_includes(planner->mesh, waypoint, source, &query->source_ip))) {
            add_service_waypoints(planner, named, waypoint);
            return;
        }
    }

    if (found.workload || (found.service && found.service->balancing.mode != BALANCE_PASSTHROUGH)) {
        if (found.workload)
            TRACE(planner, "%s is workload %s", ip_text(&destination->ip).text,
                  found.workload->record.key);
        if (!add_addressee(planner, found) && sharer.workload && !sharer.workload->is_stand_in)
            add_addressee(planner, sharer);
    } else if (service && service->balancing.mode != BALANCE_PASSTHROUGH) {
        error_set(planner->error,
                  "no healthy upstream: service %s has no address on network \"%s\"",
                  service->record.key, source->network);
    } else {
        planner->plan->is_unregistered = !named;
        if (!named && mesh_egress(planner->mesh) == EGRESS_REGISTRY_ONLY) {
            route_describe_egress_denial(&destination->ip, planner->error);
            return;
        }
        if (!named && mesh_egress(planner->mesh) == EGRESS_DRY_RUN)
            TRACE(planner, "enforcing REGISTRY_ONLY would deny it");
        TRACE(planner, "%s, so the address is dialled as it is",
              found.service ? "the service passes traffic through" : "the mesh does not know it");
        add_route(planner, &(struct route){.protocol = ROUTE_TCP, .next_hop = *destination});
    }
}

enum reason route_outbound(const struct mesh *mesh, const struct outbound_query *query,
                           struct route_plan *plan, struct error *error)
{
    plan->count = 0;
    plan->service = NULL;
    plan->is_unregistered = false;
    plan->wanted[0] = '\0';
    make_plan(&(struct planner){
        .mesh = mesh, .query = query, .plan = plan, .error = error, .dice = query->dice});
    if (plan->is_unregistered && mesh_egress(mesh) == EGRESS_REGISTRY_ONLY)
        return REASON_DENIED;
    return plan->count > 0 ? REASON_NONE : REASON_NO_ROUTE;
}

void route_visit_all(const struct mesh *mesh, const struct outbound_query *query,
                     void (*visit)(void *context, const struct route *route), void *context)
{
    struct outbound_query untraced = *query;
    untraced.trace = NULL;
    struct route_plan plan = {0};
    struct error ignored;
    make_plan(&(struct planner){.mesh = mesh,
                                .query = &untraced,
                                .plan = &plan,
                                .error = &ignored,
                                .dice = query->dice,
                                .visit = visit,
                                .visit_context = context});
    route_plan_release(&plan);
}

void route_plan_release(struct route_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        workload_unref(plan->candidates[i].workload);
        service_unref(plan->candidates[i].sources[0]);
        service_unref(plan->candidates[i].sources[1]);
    }
    service_unref(plan->service);
    plan->count = 0;
    plan->service = NULL;
}
