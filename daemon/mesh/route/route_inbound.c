#include "mesh/identity.h"
#include "mesh/route/gateway.h"

#include <strings.h>

bool route_port_is_illegal(uint16_t port, bool socks5_enabled)
{
    return port == PORT_OUTBOUND || port == PORT_PLAINTEXT || port == PORT_HBONE ||
           (port == PORT_SOCKS5 && socks5_enabled);
}

static bool has_target_port(const struct port_map *ports, uint16_t port)
{
    for (size_t i = 0; i < ports->count; i++)
        if (ports->mappings[i].target_port == port)
            return true;
    return false;
}

/* The service of `local` with this hostname, which may be NULL, or else one that targets `port`. */
static const struct service *guess_service(const struct mesh *mesh, const struct workload *local,
                                           const char *hostname, uint16_t port)
{
    const struct service *by_port = NULL;
    for (size_t i = 0; i < local->traits->membership_count && (hostname || !by_port); i++) {
        const struct membership *membership = &local->traits->memberships[i];
        const struct service *service = mesh_find_service_by_key(mesh, membership->service_key);
        if (!service)
            continue;
        if (hostname && strcasecmp(service->hostname, hostname) == 0)
            return service;
        if (!by_port &&
            (has_target_port(&service->ports, port) || has_target_port(&membership->ports, port)))
            by_port = service;
    }
    return by_port;
}

const struct service *route_guess_service(const struct mesh *mesh, const struct workload *local,
                                          uint16_t port)
{
    return guess_service(mesh, local, NULL, port);
}

static bool is_us(const struct mesh *mesh, const struct inbound_query *query,
                  const struct gateway *waypoint)
{
    return waypoint && gateway_includes(mesh, waypoint, query->local, &query->local_ip);
}

static bool is_waypoint_on(const struct mesh *mesh, const struct inbound_query *query,
                           const char *network, const char *namespace, const struct ip *ip)
{
    const struct workload *workload = mesh_find_workload(mesh, network, ip);
    if (workload && is_us(mesh, query, workload->traits->waypoint))
        return true;
    const struct service *service = mesh_find_service(mesh, network, ip, namespace);
    for (size_t i = 0; service && i < service->weighted_waypoint_count; i++)
        if (is_us(mesh, query, &service->weighted_waypoints[i]))
            return true;
    return service && is_us(mesh, query, service->waypoint);
}

/* A sandwiched waypoint sits behind this proxy, and is sent the addresses that it guards. They
 * are looked up as the client's proxy did: from its namespace, and on the pod's network too. */
static bool is_waypoint_for(const struct mesh *mesh, const struct inbound_query *query,
                            const struct ip *ip)
{
    struct identity_parts client;
    if (!identity_parse(query->client_identity, strlen(query->client_identity), &client))
        return false;
    char namespace[IDENTITY_MOST_BYTES];
    snprintf(namespace, sizeof namespace, "%.*s", (int)client.namespace_length,
             client.namespace ? client.namespace : "");
    return is_waypoint_on(mesh, query, mesh_options(mesh)->network, namespace, ip) ||
           is_waypoint_on(mesh, query, query->local->network, namespace, ip);
}

/* Prefers this network, and there IPv4. With no VIP, the pod's own address has to do. */
static struct ip vip_of(const struct service *service, const char *network, struct ip best)
{
    int best_rank = 0;
    for (size_t i = 0; i < service->address_count; i++) {
        const struct service_address *address = &service->addresses[i];
        bool here = strcmp(address->network, network) == 0;
        int rank = here ? 2 + ip_is_v4(&address->range.ip) : 1;
        if (service_address_is_vip(address) && rank > best_rank) {
            best = address->range.ip;
            best_rank = rank;
        }
    }
    return best;
}

static bool route_by_hostname(const struct mesh *mesh, const struct inbound_query *query,
                              const char *hostname, struct inbound_route *out, struct error *error)
{
    struct hostname_query named = {.hostname = hostname,
                                   .namespace = query->local->labels.namespace};
    out->service = mesh_find_service_named(mesh, &named);
    if (!out->service)
        return error_set(error, "no service has the hostname %s", hostname);
    out->addressed.ip = vip_of(out->service, mesh_options(mesh)->network, query->local_ip);
    out->target.port = workload_target_port(query->local, out->service, out->addressed.port);
    return out->target.port != 0 ||
           error_set(error, "service %s has no target for port %u", hostname, out->addressed.port);
}

static bool is_translated(const struct inbound_query *query, const struct ip *asked)
{
    return query->is_machine && ip_is_v4(asked) == ip_is_v4(&query->local_ip) &&
           !ip_is_loopback(&query->local_ip) && workload_has_ip(query->local, asked);
}

enum reason route_inbound(const struct mesh *mesh, const struct inbound_query *query,
                          struct inbound_route *out, struct error *error)
{
    const struct workload_traits *traits = query->local->traits;
    *out = (struct inbound_route){
        .target.ip = query->local_ip,
        .proxy_protocol = traits->application_tunnel == APPLICATION_TUNNEL_PROXY,
    };
    char host[HOSTNAME_SIZE];
    if (!address_split(query->authority, host, sizeof host, &out->addressed.port) ||
        out->addressed.port == 0) {
        error_set(error, "the authority \"%.300s\" is not HOST:PORT", query->authority);
        return REASON_BAD_REQUEST;
    }
    if (!ip_parse(host, &out->addressed.ip)) {
        if (!route_by_hostname(mesh, query, host, out, error))
            return REASON_NO_ROUTE;
    } else if (ip_equal(&out->addressed.ip, &query->local_ip) ||
               traits->application_tunnel != APPLICATION_TUNNEL_ABSENT ||
               is_waypoint_for(mesh, query, &out->addressed.ip)) {
        out->target.port = out->addressed.port;
        out->service = guess_service(mesh, query->local, query->forwarded_host, out->target.port);
    } else if (is_translated(query, &out->addressed.ip)) {
        out->target = out->addressed;
        out->service = guess_service(mesh, query->local, query->forwarded_host, out->target.port);
    } else {
        error_set(error, "ip mismatch: the tunnel came to %s, but asks for %s",
                  ip_text(&query->local_ip).text, host);
        return REASON_BAD_REQUEST;
    }

    bool socks5_enabled = mesh_options(mesh)->socks5_enabled;
    if (route_port_is_illegal(out->target.port, socks5_enabled) ||
        route_port_is_illegal(traits->application_port, socks5_enabled)) {
        error_set(error, "attempted recursive call to ourselves");
        return REASON_NO_ROUTE;
    }
    if (traits->application_port != 0)
        out->target.port = traits->application_port;
    return REASON_NONE;
}
