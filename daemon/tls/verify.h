/* Decides whether a peer's certificates are good, and who the peer then is. */
#pragma once

#include "base/reason.h"
#include "mesh/route.h"
#include "tls/certificate.h"
#include "tls/credential.h"

struct verified_peer {
    struct identities identities;
    const char *identity;           /* the accepted one of them */
    STACK_OF(CRYPTO_BUFFER) *chain; /* the path that was verified, from leaf to trust anchor */
    int64_t expiry_ms;              /* the earliest in that path */
};

struct verify_failure {
    enum reason reason;
    uint8_t alert; /* for the peer */
    struct error error;
};

/* With `expected`, the peer is a server and must hold one of those identities. Without, it is a
 * client and must be of our trust domain or an extra one. Fills the zeroed `peer`, which is to be
 * freed whatever the result. */
bool verify_peer(const STACK_OF(CRYPTO_BUFFER) *presented, const struct credential *own,
                 const struct expected_peer *expected, struct verified_peer *peer,
                 struct verify_failure *failure);
void verified_peer_free(struct verified_peer *peer);

/* The first of the peer's identities that is expected, or NULL. */
const char *verified_peer_match(const struct verified_peer *peer,
                                const struct expected_peer *expected);
/* By the present lists. True, too, if memory for the check ran out. */
bool verified_peer_revoked(const struct verified_peer *peer);
