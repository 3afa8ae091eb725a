/* Whether an inbound connection is allowed. A pure function of the mesh. */
#pragma once

#include "base/error.h"
#include "mesh/authz/policy.h"
#include "mesh/mesh.h"

struct authz_query {
    const char *identity; /* the verified peer, with spiffe://; NULL for plaintext */
    struct ip source;
    struct address destination;
    /* Where the client's proxy says that its application is, if the tunnel has the other family; or
     * a port of 0. It is only a claim, so it counts only where that lets less in. */
    struct address application;
};

enum authz_result {
    AUTHZ_ALLOW,
    AUTHZ_DENY,
    /* The workload lists a policy that has not arrived, and the wait for it is not over. The flow
     * is held and asks again. Once the wait is over, it is denied. */
    AUTHZ_PENDING,
};

struct authz_verdict {
    enum authz_result result;
    int64_t pending_until_ms;   /* for AUTHZ_PENDING: when the wait ends, by the monotonic clock */
    const char *policy;         /* "NAMESPACE/NAME" of the one that decided, or NULL */
    const char *missing;        /* a listed policy that has not arrived, and might deny; or NULL */
    const struct cidr *range;   /* the mesh range that denied plaintext from the source, or NULL */
    size_t rule;                /* the index of its rule that matched */
    const char *dry_run_policy; /* a dry-run policy that matched, or NULL */
    /* If enforcing the dry-run policies would deny the connection: the DENY that matched, or the
     * narrowest ALLOW of those that did not. Otherwise NULL. */
    const char *dry_run_denier;
};

/* The verdict's text lasts until the mesh is unlocked. That of a policy at hand is a name. */
struct authz_verdict authz_check(const struct mesh *mesh, const struct workload *destination,
                                 const struct authz_query *query, int64_t now_ms);
/* For a connection that was let in before; never AUTHZ_PENDING. The policies at hand decide, since
 * a stalled control plane must not end it. But an ALLOW that is just being replaced has a moment's
 * grace, and plaintext ends once a PeerAuthentication is overdue. */
struct authz_verdict authz_recheck(const struct mesh *mesh, const struct workload *destination,
                                   const struct authz_query *query, int64_t now_ms);
/* Says why a connection was denied, in ztunnel's words ("... policy rejection ..."). */
void authz_describe(const struct mesh *mesh, const struct authz_verdict *verdict,
                    struct error *out);

/* The rest is for questions about policies that need not be in a mesh. */

/* Whether it is among those that judge connections to the workload, enforced or not. */
bool authz_applies(const struct policy *policy, const struct workload *destination);

struct authz_trial {
    const struct mesh_options *options;
    const struct workload *destination;
    const struct policy **policies; /* those that apply to it */
    size_t count;
    bool enforces_dry_runs;
};
/* As authz_check, with no mesh ranges and nothing missing. */
struct authz_verdict authz_try(const struct authz_trial *trial, const struct authz_query *query);
/* For an ALLOW that does not match: its nearest rule, and the fields of that which fail. */
void authz_describe_miss(const struct authz_trial *trial, const struct policy *policy,
                         const struct authz_query *query, struct error *out);
