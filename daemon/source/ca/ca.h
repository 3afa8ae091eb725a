/* The client of Istio's CA: fetches and renews the certificates of this node's identities. */
#pragma once

#include "base/error.h"

/* On the control thread, before xDS starts and before any pod is served. Becomes the source of the
 * certificate store and follows this node's workloads in the mesh. */
/* `for_node`: the token is the node's, and certificates are asked for in each pod's name. */
bool ca_start(bool for_node, struct error *error);
