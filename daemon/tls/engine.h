/* BoringSSL's SSL object behind a session: the handshake, and all records of TLS 1.2.
 * Failures are recorded in the session. */
#pragma once

#include "tls/internal.h"

/* Sets session->engine. A client has `expected`. False when out of memory. */
bool engine_start(struct tls_session *session, const struct credential *credential,
                  const struct expected_peer *expected);
/* Takes NULL. */
void engine_free(struct engine *engine);

/* As record_open. It stops after the last record of a TLS 1.3 handshake, where it hands the keys to
 * session->records and frees itself. */
void engine_open(struct tls_session *session, const uint8_t *input, size_t length, size_t *consumed,
                 uint8_t *output, size_t *produced);
size_t engine_seal(struct tls_session *session, const uint8_t *input, size_t length,
                   uint8_t *output);
void engine_shutdown(struct engine *engine);
const struct credential *engine_credential(const struct engine *engine);
const char *engine_cipher_name(const struct engine *engine);

/* Sets the callbacks through which engines verify peers and learn traffic secrets. */
bool engine_prepare(SSL_CTX *context);
