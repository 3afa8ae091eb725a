#include "mesh/route/gateway.h"

void gateway_text(const struct gateway *gateway, char text[GATEWAY_TEXT_SIZE])
{
    snprintf(text, GATEWAY_TEXT_SIZE, "%s/%s", gateway->scope,
             *gateway->hostname ? gateway->hostname : ip_text(&gateway->ip).text);
}

struct addressee addressee_at(const struct mesh *mesh, const char *network, const struct ip *ip,
                              const char *namespace)
{
    const struct service *service = mesh_find_service(mesh, network, ip, namespace);
    const struct workload *workload = NULL;
    if (!service || service->balancing.mode == BALANCE_PASSTHROUGH)
        workload = mesh_find_workload(mesh, network, ip);
    return (struct addressee){workload ? NULL : service, workload};
}

/* A service's range may hold the address of a gateway that is none of its business. */
static struct addressee gateway_at(const struct mesh *mesh, const struct gateway *gateway,
                                   const char *namespace)
{
    struct addressee found = addressee_at(mesh, gateway->scope, &gateway->ip, namespace);
    if (!found.service || port_map_find(&found.service->ports, gateway->port))
        return found;
    const struct workload *workload = mesh_find_workload(mesh, gateway->scope, &gateway->ip);
    return workload ? (struct addressee){.workload = workload} : found;
}

struct addressee gateway_resolve(const struct mesh *mesh, const struct gateway *gateway,
                                 const char *namespace)
{
    if (!*gateway->hostname)
        return gateway_at(mesh, gateway, namespace);
    char key[GATEWAY_TEXT_SIZE];
    gateway_text(gateway, key);
    struct addressee found = {.service = mesh_find_service_by_key(mesh, key)};
    if (!found.service)
        found.workload = mesh_find_workload_named(mesh, gateway->scope, gateway->hostname);
    return found;
}

bool gateway_includes(const struct mesh *mesh, const struct gateway *gateway,
                      const struct workload *workload, const struct ip *ip)
{
    struct addressee found = gateway_resolve(mesh, gateway, workload->labels.namespace);
    if (found.service)
        return workload_membership(workload, found.service) && workload_has_ip(workload, ip);
    return found.workload && found.workload->labels.identity == workload->labels.identity &&
           workload_has_ip(found.workload, ip);
}
