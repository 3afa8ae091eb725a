/* Makes credentials of SPIFFE's answers. No I/O. */
#pragma once

#include "identity/credential.h"
#include "source/spiffe/spiffe.pb-c.h"

enum grant_outcome {
    GRANT_FOUND,     /* `out` has a reference */
    GRANT_ABSENT,    /* the answer is sound, and lacks the identity */
    GRANT_MALFORMED, /* so it says nothing */
};

/* `identity` may be "" for the first. Unless found, `error` says why not. */
enum grant_outcome spiffe_decode_grant(const Spiffe__Grants *answer, const char *identity,
                                       const struct credential **out, struct error *error);
/* Of the node's bundles, the credential gets its own and those that the answer allows it. */
enum grant_outcome spiffe_decode_delegated(const Spiffe__DelegatedGrants *answer,
                                           const char *identity, const struct bundles *node,
                                           const struct credential **out, struct error *error);
/* Fills the empty `out`. A malformed bundle gives false, and its namesake in `old` stands for it,
 * so that one partner's fault does not hold up the other domains. */
bool spiffe_decode_bundles(const Spiffe__NodeBundles *answer, const struct bundles *old,
                           struct bundles *out, struct error *error);
