/* Istio's PeerAuthentication. Those of the mesh, the namespace and the workload come to at most one
 * policy that denies plaintext, under the name that istiod gives it. */
#pragma once

#include "source/file/istio_object.h"

enum mtls_mode {
    MTLS_UNSET,
    MTLS_DISABLE,
    MTLS_PERMISSIVE,
    MTLS_STRICT,
};

struct peer_authentication {
    struct istio_object object;
    enum mtls_mode mode;
    const char *created; /* "" if it does not say */
    bool is_translated;  /* for the first workload that it selects; the others fare the same */
    bool is_used;
};

/* Reads the spec of `authentication->object`. */
void peer_authentication_read(struct peer_authentication *authentication);

/* All of a file's. */
struct peer_authentications {
    struct peer_authentication *list;
    size_t count;
    const char *root_namespace;
    bool has_strict_policy; /* the one for all ports is in the tree */
};

/* Appends to `keys` the policy that a workload is to list, if any, and adds that to the tree. */
void peer_authentications_apply(struct peer_authentications *all, const char *namespace,
                                const json_t *labels, json_t **keys);
