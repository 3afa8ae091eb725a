/* Whether the server in a handshake is the one that we meant. Either may set `alert`. */
#pragma once

#include "grpc/transport.h"

bool server_check_name(const SSL *tls, const struct transport_target *target,
                       const struct trust *trust, uint8_t *alert, struct error *error);
/* `identity` is as in grpc_options. */
bool server_check_identity(const SSL *tls, const char *identity, const struct credential *own,
                           uint8_t *alert, struct error *error);
