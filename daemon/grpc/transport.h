/* A stream of bytes to a server: its name, the socket, the TLS handshake, and the check of who
 * answered. Nothing above this file knows which of those a connection has. */
#pragma once

#include "base/address.h"
#include "base/error.h"
#include "identity/credential.h"

enum {
    /* A whole TLS record, so that no plaintext stays inside BoringSSL, unseen by the loop. */
    TRANSPORT_READ_BYTES = 16384
};

struct transport_target {
    char host[HOSTNAME_SIZE]; /* a name or an IP address */
    uint16_t port;
    const char *path; /* of a Unix socket, in place of those two; or NULL */
    bool has_tls;
    const char *identity; /* if not NULL, it is checked in place of a name: see grpc_options */
    const char *alternative_name; /* also accepted in the certificate, unless "" */
};

/* Runs once: never inside transport_open, and never after transport_close, which it may call. It
 * gets the socket to watch, or -1 and an `error`. */
typedef void transport_done(void *context, int fd, const struct error *error);

/* `target` must outlive the transport. With TLS, `trust` is for a server that is known by name, and
 * `credential` is ours to show; either may be NULL. NULL when out of memory. */
struct transport *transport_open(const struct transport_target *target, struct trust *trust,
                                 const struct credential *credential, transport_done *done,
                                 void *context);
/* Both give a number of bytes; 0 if the socket must be waited for; or -1 and a cause. */
int transport_read(struct transport *transport, uint8_t out[TRANSPORT_READ_BYTES],
                   struct error *error);
int transport_write(struct transport *transport, const uint8_t *bytes, size_t length,
                    struct error *error);
/* Takes NULL. */
void transport_close(struct transport *transport);
