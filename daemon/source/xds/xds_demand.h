/* On-demand xDS: the names that lookups have missed, and whether istiod has answered for them.
 * But for xds_demand_ask, these are for the control thread. */
#pragma once

#include "grpc/grpc.h"

/* Stands behind mesh_demand. A name stays awaited until it is answered: the connection's own
 * deadline ends the wait, since guessing "not in the mesh" would send it out in plaintext. */
bool xds_demand_ask(const char *name);

/* A response held `name`. If that was a resource's own name, the subscription is what brings its
 * updates, and is never dropped. */
void xds_demand_answer(const char *name, bool is_resource);
/* A stream has opened, which knows of no subscription, or has ended (NULL). */
void xds_demand_set_stream(struct grpc_call *call);
