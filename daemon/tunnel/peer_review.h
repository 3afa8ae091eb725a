/* A tunnel outlives the certificates and roots of its handshake. One that a new handshake would not
 * repeat takes no new streams, but keeps those that it has: every rotation of a root ends by
 * withdrawing the old one, and only a revocation says that a key is in the wrong hands. */
#pragma once

#include "tunnel/tunnel.h"

/* `present` is the credential that a new tunnel would get, or NULL. No callback runs inside. */
void tunnel_review(struct tunnel *tunnel, const struct credential *present);
