/* Chooses among the endpoints of a service by health, port, locality and capacity. */
#pragma once

#include "mesh/records.h"

struct balance_query {
    const struct service *service; /* one that the mesh holds, which must be locked */
    const struct workload *client;
    uint16_t port;
    bool v4;         /* the family to keep */
    bool is_gateway; /* then an endpoint with an application tunnel port needs no service port */
    uint64_t *dice;
};

/* Draws up to `most` distinct endpoints from the nearest that can serve, by capacity and without
 * replacement. Those that lack the query's family count only if no other can serve. Returns how
 * many. */
size_t balance_pick(const struct balance_query *query, const struct workload **out, size_t most);
/* The port to reach on an endpoint, or 0 if it has none for this query. */
uint16_t balance_target_port(const struct balance_query *query, const struct workload *endpoint);
/* Why balance_pick, having drawn `drawn` first (NULL for none), would never draw `endpoint`; NULL
 * if it might. */
const char *balance_why_dropped(const struct balance_query *query, const struct workload *endpoint,
                                const struct workload *drawn);
