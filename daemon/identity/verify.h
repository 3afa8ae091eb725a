/* Decides whether a peer's certificates are good, and who the peer then is. */
#pragma once

#include "base/reason.h"
#include "identity/certificate.h"
#include "identity/credential.h"
#include "identity/path.h"
#include "mesh/route/route.h"

struct verified_peer {
    const char *identity;           /* a name */
    STACK_OF(CRYPTO_BUFFER) *chain; /* the path that was verified, from leaf to trust anchor */
    int64_t expiry_ms;              /* the earliest in that path */
    bool is_inherited;              /* another process verified it, perhaps by other rules */
    bool is_federated;              /* the anchor is from the bundle of a foreign trust domain */
};

struct verify_failure {
    enum reason reason;
    uint8_t alert; /* for the peer */
    struct error error;
};

/* With `expected`, the peer is a server and must hold one of those identities. Without, it is a
 * client and must be of our trust domain, of one that has a bundle, or of `extra_domains`, which
 * share our roots. Fills the zeroed `peer`, or leaves it zeroed. */
bool verify_peer(const STACK_OF(CRYPTO_BUFFER) *presented, const struct credential *own,
                 const struct expected_peer *expected, const char *extra_domains,
                 struct verified_peer *peer, struct verify_failure *failure);
/* The part of verify_peer that holds whoever is expected: the chain, against the roots of the trust
 * domain that it claims. */
bool verify_chain(const STACK_OF(CRYPTO_BUFFER) *presented, const struct credential *own,
                  const char *extra_domains, enum path_purpose purpose, int64_t wall_ms,
                  struct verified_peer *peer, struct verify_failure *failure);
void verified_peer_free(struct verified_peer *peer);

bool verified_peer_is(const struct verified_peer *peer, const struct expected_peer *expected);
/* Whether the roots of `own` and the trust domains still admit a peer that acts in `role`. Cheap
 * while its anchor is among those roots. */
bool verified_peer_is_trusted(struct verified_peer *peer, const struct credential *own,
                              const char *extra_domains, enum path_purpose role,
                              struct error *error);
/* Whether it rests on a bundle, and its trust domain has none any more. */
bool verified_peer_lost_its_bundle(const struct verified_peer *peer, const struct credential *own);
/* By the present lists. True, too, if memory for the check ran out. */
bool verified_peer_revoked(const struct verified_peer *peer);
