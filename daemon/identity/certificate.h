/* Facts about one X.509 certificate, and the compact form in which chains are kept. */
#pragma once

#include "base/error.h"

#include <openssl/pool.h>
#include <openssl/x509.h>

/* The SPIFFE identities among a certificate's subject alternative names, in order, as names. */
struct identities {
    const char **names;
    size_t count;
    size_t uri_count; /* of any form */
};

/* Fills the zeroed `out`. Fails if there is no identity, or if any name has a NUL or a byte outside
 * ASCII. The message is a predicate: "has no ...". Free `out` whatever the result. */
bool certificate_identities(const X509 *certificate, struct identities *out, struct error *error);
void identities_free(struct identities *identities);

/* By the wall clock; 0 if the date is malformed. */
int64_t certificate_start_ms(const X509 *certificate);
int64_t certificate_expiry_ms(const X509 *certificate);
/* Before any thread begins. Ed25519 and P-521 then count as too weak. */
void certificates_hold_to_fips(bool held);
/* For messages about a key or a signature that is too weak. */
const char *certificate_strength_rule(void);
/* False for RSA under 2048 bits, and for keys that TLS 1.3 cannot sign with. */
bool certificate_key_is_strong(X509 *certificate);
/* True only for Ed25519, and for signatures that use nothing but SHA-2. */
bool certificate_signature_is_strong(const X509 *certificate);
/* Whether it is a CA's, or has the key usage to sign certificates or revocation lists. */
bool certificate_may_sign_others(X509 *certificate);
bool certificate_is_signed_by(X509 *certificate, X509 *issuer);

/* Appends certificates that are laid end to end to `*out`, which it makes if that is NULL. False if
 * there is none, or if any byte is left over. */
bool certificates_read_der(const uint8_t *der, size_t length, STACK_OF(X509) **out);

struct phrase {
    char text[200];
};

/* For messages: "/O=name", with odd bytes escaped. */
struct phrase name_phrase(const X509_NAME *name);

/* Chains are kept as DER in one pool, so that a thousand tunnels from one peer share its bytes. */
CRYPTO_BUFFER_POOL *certificate_pool(void);
/* Both are false when out of memory. */
bool chain_add_bytes(STACK_OF(CRYPTO_BUFFER) *chain, const uint8_t *der, size_t length);
bool chain_add(STACK_OF(CRYPTO_BUFFER) *chain, X509 *certificate);
bool chain_equal(const STACK_OF(CRYPTO_BUFFER) *one, const STACK_OF(CRYPTO_BUFFER) *other);
bool chain_has(const STACK_OF(CRYPTO_BUFFER) *chain, const CRYPTO_BUFFER *certificate);
/* For sk_X509_pop_free. NULL if a certificate is malformed or memory ran out. */
STACK_OF(X509) *chain_parse(const STACK_OF(CRYPTO_BUFFER) *chain);
/* Takes NULL. */
void chain_free(STACK_OF(CRYPTO_BUFFER) *chain);
