/* A tunnel outlives the certificates and roots of its handshake. One that a new handshake would not
 * repeat takes no new streams, but keeps those that it has: every rotation of a root ends by
 * withdrawing the old one. It is cut when someone has been shut out: by a revocation, or by the
 * withdrawal of an identity or of a trust domain's whole bundle. No callback runs inside these. */
#pragma once

#include "tunnel/tunnel.h"

/* `present` is the credential that a new tunnel would get, or NULL. */
void tunnel_review(struct tunnel *tunnel, const struct credential *present);
/* Our own identity has been withdrawn. */
void tunnel_disown(struct tunnel *tunnel);
