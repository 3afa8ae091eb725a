/* Certificates from Istio's CA, which are renewed in time. For the control thread only. */
#pragma once

#include "base/error.h"
#include "source/issuer.h"

enum ca_role {
    CA_FOR_NODE, /* asks in the name of each of the node's workloads, ahead of need */
    CA_FOR_POD,  /* takes whatever identity the token stands for, once a connection needs it */
    CA_FOR_FILE, /* takes the token's identity for ca_issuer, and keeps it in identityFolder */
};

/* Before the first workload comes from xDS, and before any pod is served. */
bool ca_start(enum ca_role role, struct error *error);
/* A subject's key is its identity. */
extern const struct issuer ca_issuer;
