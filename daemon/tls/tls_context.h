/* What all TLS connections of the process share: versions, suites and groups, from the settings. */
#pragma once

#include "base/error.h"

#include <openssl/base.h>

/* Call once the settings are loaded, before any tunnel. Fails if this build cannot meet them. */
bool tls_start(struct error *error);
/* Gives `context` the versions, suites and groups that the settings ask for, and offers ALPN h2 as
 * a client. For connections to the control plane, too. */
bool tls_apply_policy(SSL_CTX *context, struct error *error);

/* The context of all tunnels. Certificates and verification are set for each connection. */
SSL_CTX *tls_tunnel_context(void);
