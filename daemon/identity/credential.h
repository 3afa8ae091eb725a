/* A key, its chain and the roots that peers are verified against. Immutable, reference-counted. */
#pragma once

#include "base/buffer.h"
#include "identity/bundles.h"

#include <openssl/sha.h>

struct credential;

/* Tells one chain from another, also between processes. */
struct chain_digest {
    uint8_t bytes[SHA256_DIGEST_LENGTH];
};

/* `chain` has the leaf and its intermediates. `chain` and `key` may be the same text. Any
 * certificate in `roots` is a trust anchor, self-signed or not. The leaf needs a SPIFFE identity
 * and must match the key; its dates are not checked here. Messages name the text at fault. */
const struct credential *credential_from_pem(const struct pem_text *chain,
                                             const struct pem_text *key,
                                             const struct pem_text *roots, struct error *error);
/* The same from parsed parts, which stay the caller's. */
const struct credential *credential_new(const STACK_OF(X509) *chain, EVP_PKEY *key,
                                        const STACK_OF(X509) *roots, struct error *error);
/* As a SPIFFE issuer gives it: `roots` vouch for its own trust domain alone, and `foreign` for
 * theirs. All stay the caller's. */
const struct credential *credential_new_federated(const STACK_OF(X509) *chain, EVP_PKEY *key,
                                                  struct trust *roots,
                                                  const struct bundles *foreign,
                                                  struct error *error);
/* A carrier's copy, which has no key and asks the keeper to sign with the one of this number. The
 * leaf is first in `chain`. `foreign` is NULL unless the original is federated. */
const struct credential *credential_new_keyless(const STACK_OF(X509) *chain, uint32_t key_number,
                                                struct trust *roots, const struct bundles *foreign,
                                                struct error *error);
/* The same key and chain with other roots. */
const struct credential *credential_with_roots(const struct credential *credential,
                                               const struct pem_text *roots, struct error *error);
const struct credential *credential_ref(const struct credential *credential);
/* Takes NULL. */
void credential_unref(const struct credential *credential);

/* The leaf's first identity: a name, which lasts as long as the credential. */
const char *credential_identity(const struct credential *credential);
/* Whether the leaf holds `identity`, first or not. */
bool credential_has_identity(const struct credential *credential, const char *identity);
/* When the leaf becomes valid, by the wall clock. */
int64_t credential_start_ms(const struct credential *credential);
/* When the leaf, or an intermediate that it cannot do without, runs out, by the wall clock. */
int64_t credential_expiry_ms(const struct credential *credential);
struct chain_digest credential_digest(const struct credential *credential);
/* Whether both have the same chain, roots and bundles, and so the same key. */
bool credential_equal(const struct credential *one, const struct credential *other);

enum credential_part {
    CREDENTIAL_CHAIN, /* leaf first, no root */
    CREDENTIAL_ROOTS,
};

struct cert_description {
    const char *pem;
    const char *serial; /* decimal */
    int64_t start_ms;
    int64_t expiry_ms;
};

/* Calls `visit` for each certificate of `part`. False if memory ran out or `visit` said so. */
bool credential_describe(const struct credential *credential, enum credential_part part,
                         bool (*visit)(const struct cert_description *description, void *argument),
                         void *argument);

/* For the handshake: makes `ssl` present this chain and key. */
bool credential_present(const struct credential *credential, SSL *ssl);
/* Both last as long as the credential. The chain has the leaf first, and no root. */
const STACK_OF(CRYPTO_BUFFER) *credential_chain(const struct credential *credential);
struct trust *credential_trust(const struct credential *credential);
/* NULL unless it came from credential_new_federated. */
const struct bundles *credential_bundles(const struct credential *credential);
/* These are NULL for one that is keyless, and 0 for one that is not. */
EVP_PKEY *credential_key(const struct credential *credential);
uint32_t credential_key_number(const struct credential *credential);
