/* What a control-plane server is trusted by, and what it trusts us by. Both come from files that
 * Kubernetes replaces while we run. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <openssl/base.h>

/* Zeroed but for `source` at first. */
struct grpc_roots {
    const char *source; /* a file, "SYSTEM", or PEM text */
    struct buffer text; /* that `context` was made from */
    SSL_CTX *context;   /* NULL until a first read succeeds */
};

/* Reads the roots, and makes a new context if they have changed. On failure the old one stays. */
bool grpc_roots_refresh(struct grpc_roots *roots, bool *changed, struct error *error);

/* Appends "Bearer TOKEN" to `out`, or nothing if no token is set. */
bool grpc_read_authorization(struct buffer *out, struct error *error);
