/* The client of Istio's CA: fetches and renews the certificates of this node's identities. */
#pragma once

#include "base/error.h"

/* On the control thread, before xDS starts and before any pod is served. Becomes the source of the
 * certificate store and follows this node's workloads in the mesh. */
bool ca_start(struct error *error);
