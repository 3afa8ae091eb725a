/* The roots that a server is trusted by. Kubernetes replaces their file while we run. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "identity/trust.h"

/* Zeroed but for `source` at first. */
struct grpc_roots {
    const char *source;  /* a file, "SYSTEM", or PEM text */
    struct buffer text;  /* that `trust` was made from */
    struct trust *trust; /* NULL until a first read succeeds */
};

/* NULL if the source is the text itself. */
const char *grpc_roots_path(const struct grpc_roots *roots);
/* Reads the roots, and replaces `trust` if they have changed. On failure the old ones stay. */
bool grpc_roots_refresh(struct grpc_roots *roots, bool *changed, struct error *error);
