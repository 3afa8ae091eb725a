/* Keeps a worker's tunnels in step with their pods' certificates, roots and revocation lists. */
#pragma once

#include "proxy/site.h"

/* For a site's tunnel that trust_review_changes could not see or judge: one that was inherited, or
 * a server that was in its handshake. */
void trust_review_tunnel(const struct site *site, struct tunnel *tunnel);
/* Reviews all tunnels, if the certificate store has changed since the last call. */
void trust_review_changes(void);
