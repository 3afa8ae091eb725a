/* Policies that a workload lists and the mesh lacks. Keys are "NAMESPACE/NAME". */
#pragma once

#include "base/error.h"
#include "mesh/mesh.h"

enum {
    /* istiod sends a push's workloads a moment before its policies. */
    POLICY_GRACE_MS = 1000
};

bool policy_is_missing(const struct mesh *mesh, const struct listed_policy *listed);
/* When the wait for a missing policy ends, by the monotonic clock. */
int64_t policy_due_ms(const struct mesh *mesh, const struct listed_policy *listed);
/* Until when it may yet turn out to be the ALLOW that a live flow needs. */
int64_t policy_grace_ends_ms(const struct mesh *mesh, const struct listed_policy *listed);
/* Whether the key is of those that istiod makes from a PeerAuthentication. */
bool policy_denies_only_plaintext(const char *key);

/* For the operator: what is refused and why, how to end that, and both in one. */
void missing_policy_cause(const char *key, struct error *out);
void missing_policy_cure(const struct mesh *mesh, const char *key, struct error *out);
void missing_policy_describe(const struct mesh *mesh, const char *key, struct error *out);
