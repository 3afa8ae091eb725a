/* What a reference to a waypoint or a network gateway stands for. */
#pragma once

#include "mesh/route/route.h"

enum {
    GATEWAY_TEXT_SIZE = 2 * HOSTNAME_SIZE
};

/* One of the two at most. They last until the mesh is unlocked. */
struct addressee {
    const struct service *service;
    const struct workload *workload;
};

/* "NAMESPACE/HOSTNAME" or "NETWORK/IP", as xDS names it. */
void gateway_text(const struct gateway *gateway, char text[GATEWAY_TEXT_SIZE]);
/* As a client in `namespace` sees it. */
struct addressee gateway_resolve(const struct mesh *mesh, const struct gateway *gateway,
                                 const char *namespace);
/* Whether `workload`, using `ip`, is an instance of the gateway. */
bool gateway_includes(const struct mesh *mesh, const struct gateway *gateway,
                      const struct workload *workload, const struct ip *ip);

/* What takes traffic for an IP. A service goes before a workload, unless it would pass the traffic
 * through and so leave the workload's tunnel out. */
struct addressee addressee_at(const struct mesh *mesh, const char *network, const struct ip *ip,
                              const char *namespace);
