/* Reaches a control-plane server: its name, TCP, the TLS handshake, and the check of who answered.
 */
#pragma once

#include "base/error.h"
#include "mesh/route.h"
#include "tls/trust.h"

struct grpc_target {
    char host[HOSTNAME_SIZE]; /* a name or an IP address */
    uint16_t port;
    const char *alternative_name; /* also accepted in the certificate, unless "" */
};

struct grpc_dial;

/* `tls` is established and owns its socket, or is NULL with an `error`. Runs once: never inside
 * grpc_dial_start, and never after grpc_dial_cancel. The dial is gone. */
typedef void grpc_dial_done(void *context, SSL *tls, const struct error *error);

/* `target` must outlive the dial. NULL when out of memory. */
struct grpc_dial *grpc_dial_start(const struct grpc_target *target, struct trust *trust,
                                  grpc_dial_done *done, void *context);
/* Takes NULL. */
void grpc_dial_cancel(struct grpc_dial *dial);

/* Puts into words why a call on `tls` failed with `result`. Returns false. */
bool grpc_tls_failure(const SSL *tls, int result, struct error *error);
