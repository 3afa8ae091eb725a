/* The signature of a TLS handshake, which the keeper makes for its carrier. */
#pragma once

#include "base/prelude.h"

#include <openssl/ssl.h>

/* In a carrier: makes `ssl` present the chain, and ask the keeper to sign with that key. */
bool signing_delegate(SSL *ssl, CRYPTO_BUFFER *const *chain, size_t count, uint32_t key_number);

/* The rest is the keeper's, and trusts nothing. */

/* Whether `message` is what TLS signs in a handshake, and so no certificate request or token. */
bool signing_is_for_handshake(const uint8_t *message, size_t length, uint16_t algorithm,
                              bool allows_tls12);
/* `*out_length` comes in as the room in `out`. False if the algorithm does not fit the key. */
bool signing_sign(EVP_PKEY *key, uint16_t algorithm, const uint8_t *message, size_t length,
                  uint8_t *out, size_t *out_length);
