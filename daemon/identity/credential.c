#include "identity/credential.h"

#include "base/clock.h"
#include "identity/certificate.h"
#include "identity/path.h"
#include "identity/signing.h"
#include "identity/trust.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdatomic.h>

struct credential {
    atomic_uint references;
    EVP_PKEY *key;
    uint32_t key_number;
    STACK_OF(CRYPTO_BUFFER) *chain;
    struct chain_digest digest;
    struct trust *trust;
    bool is_federated;
    struct bundles bundles;
    struct identities identities;
    int64_t start_ms;
    int64_t expiry_ms;
};

/* The key picks the leaf, so a chain saved in reverse order loads too. */
static X509 *find_leaf(const STACK_OF(X509) *chain, const EVP_PKEY *key)
{
    X509 *leaf = NULL;
    for (size_t i = 0; !leaf && i < sk_X509_num(chain); i++)
        if (X509_check_private_key(sk_X509_value(chain, i), key))
            leaf = sk_X509_value(chain, i);
    ERR_clear_error();
    return leaf;
}

/* Until when some path leads from `leaf` to a root, as far as intermediates decide that. 0 if none
 * does now. */
static int64_t paths_last_until_ms(const struct credential *credential, X509 *leaf,
                                   const STACK_OF(X509) *chain)
{
    struct path_query query = {.leaf = leaf,
                               .intermediates = chain,
                               .anchors = credential->trust->anchors,
                               .purpose = PATH_FOR_EITHER,
                               .wall_ms = MAX(clock_wall_ms(), credential->start_ms)};
    int64_t until_ms = 0;
    struct path_fault fault;
    /* Each round outlives at least one certificate of the chain. */
    for (STACK_OF(X509) *path; (path = path_find(&query, &fault));) {
        until_ms = certificate_expiry_ms(leaf);
        for (size_t i = 1; i + 1 < sk_X509_num(path); i++)
            until_ms = MIN(until_ms, certificate_expiry_ms(sk_X509_value(path, i)));
        sk_X509_pop_free(path, X509_free);
        query.wall_ms = until_ms + 1000;
    }
    return until_ms;
}

static struct chain_digest digest_of(const STACK_OF(CRYPTO_BUFFER) *chain)
{
    SHA256_CTX hash;
    SHA256_Init(&hash);
    for (size_t i = 0; i < sk_CRYPTO_BUFFER_num(chain); i++) {
        const CRYPTO_BUFFER *der = sk_CRYPTO_BUFFER_value(chain, i);
        SHA256_Update(&hash, CRYPTO_BUFFER_data(der), CRYPTO_BUFFER_len(der));
    }
    struct chain_digest digest;
    SHA256_Final(digest.bytes, &hash);
    return digest;
}

static bool is_intermediate(X509 *certificate, const X509 *leaf)
{
    return X509_cmp(certificate, leaf) != 0 && !certificate_is_signed_by(certificate, certificate);
}

static int64_t chain_expiry_ms(const struct credential *credential, X509 *leaf,
                               const STACK_OF(X509) *chain)
{
    int64_t expiry_ms = certificate_expiry_ms(leaf);
    for (size_t i = 0; i < sk_X509_num(chain); i++)
        if (is_intermediate(sk_X509_value(chain, i), leaf))
            expiry_ms = MIN(expiry_ms, certificate_expiry_ms(sk_X509_value(chain, i)));
    if (expiry_ms == certificate_expiry_ms(leaf))
        return expiry_ms;
    /* The intermediate that runs out first may be a leftover that no path needs. */
    int64_t until_ms = paths_last_until_ms(credential, leaf, chain);
    return MAX(expiry_ms, until_ms);
}

static bool keep_chain(struct credential *credential, X509 *leaf, const STACK_OF(X509) *chain)
{
    credential->start_ms = certificate_start_ms(leaf);
    credential->expiry_ms = chain_expiry_ms(credential, leaf, chain);
    /* Expired leftovers are not sent: a peer that does not search might take them. */
    int64_t needed_until_ms = MIN(credential->expiry_ms, clock_wall_ms());
    credential->chain = sk_CRYPTO_BUFFER_new_null();
    bool ok = credential->chain && chain_add(credential->chain, leaf);
    for (size_t i = 0; ok && i < sk_X509_num(chain); i++) {
        X509 *issuer = sk_X509_value(chain, i);
        if (certificate_expiry_ms(issuer) >= needed_until_ms && is_intermediate(issuer, leaf))
            ok = chain_add(credential->chain, issuer);
    }
    credential->digest = digest_of(credential->chain);
    return ok;
}

static bool fill(struct credential *credential, const STACK_OF(X509) *chain,
                 const struct bundles *foreign, struct error *error)
{
    if (sk_X509_num(chain) > CHAIN_MOST_LENGTH)
        return error_set(error, "the chain has more than %d certificates", CHAIN_MOST_LENGTH);
    X509 *leaf = credential->key ? find_leaf(chain, credential->key) : sk_X509_value(chain, 0);
    if (!leaf)
        return error_set(error, "the certificate does not match the private key");
    if (!certificate_key_is_strong(leaf))
        return error_set(error, "the key is too weak; %s", certificate_strength_rule());
    struct error fault;
    if (!certificate_identities(leaf, &credential->identities, &fault))
        return error_set(error, "the certificate %s", fault.text);
    bool fits = keep_chain(credential, leaf, chain);
    credential->is_federated = foreign != NULL;
    for (size_t i = 0; fits && foreign && i < foreign->count; i++)
        fits = bundles_put(&credential->bundles, foreign->list[i].domain, foreign->list[i].trust);
    return fits || error_set(error, "out of memory");
}

static const struct credential *make(const STACK_OF(X509) *chain, EVP_PKEY *key,
                                     uint32_t key_number, struct trust *roots,
                                     const struct bundles *foreign, struct error *error)
{
    struct credential *credential = roots ? calloc(1, sizeof *credential) : NULL;
    if (!credential) {
        error_set(error, "out of memory");
        return NULL;
    }
    credential->references = 1;
    credential->key = key;
    credential->trust = trust_ref(roots);
    credential->key_number = key_number;
    if (key)
        EVP_PKEY_up_ref(key);
    if (fill(credential, chain, foreign, error))
        return credential;
    credential_unref(credential);
    return NULL;
}

const struct credential *credential_new_federated(const STACK_OF(X509) *chain, EVP_PKEY *key,
                                                  struct trust *roots,
                                                  const struct bundles *foreign,
                                                  struct error *error)
{
    return make(chain, key, 0, roots, foreign, error);
}

const struct credential *credential_new_keyless(const STACK_OF(X509) *chain, uint32_t key_number,
                                                struct trust *roots, const struct bundles *foreign,
                                                struct error *error)
{
    return make(chain, NULL, key_number, roots, foreign, error);
}

const struct credential *credential_new(const STACK_OF(X509) *chain, EVP_PKEY *key,
                                        const STACK_OF(X509) *roots, struct error *error)
{
    struct trust *trust = trust_acquire(roots);
    const struct credential *credential = credential_new_federated(chain, key, trust, NULL, error);
    trust_release(trust);
    return credential;
}

const struct credential *credential_from_pem(const struct pem_text *chain,
                                             const struct pem_text *key,
                                             const struct pem_text *roots, struct error *error)
{
    const struct credential *credential = NULL;
    STACK_OF(X509) *certificates = NULL;
    STACK_OF(X509) *anchors = NULL;
    bool read = pem_read_certificates(chain, &certificates, error) &&
                pem_read_certificates(roots, &anchors, error);
    EVP_PKEY *private_key = read ? pem_read_key(key, error) : NULL;
    if (private_key && !find_leaf(certificates, private_key))
        error_set(error, "%s: the private key does not match the certificate in %s", key->name,
                  chain->name);
    else if (private_key &&
             !(credential = credential_new(certificates, private_key, anchors, error)))
        error_prefix(error, "%s", chain->name);
    EVP_PKEY_free(private_key);
    sk_X509_pop_free(certificates, X509_free);
    sk_X509_pop_free(anchors, X509_free);
    return credential;
}

const struct credential *credential_with_roots(const struct credential *credential,
                                               const struct pem_text *roots, struct error *error)
{
    const struct credential *fresh = NULL;
    STACK_OF(X509) *chain = chain_parse(credential->chain);
    STACK_OF(X509) *anchors = NULL;
    if (!chain)
        error_set(error, "out of memory");
    else if (pem_read_certificates(roots, &anchors, error))
        fresh = credential_new(chain, credential->key, anchors, error);
    sk_X509_pop_free(chain, X509_free);
    sk_X509_pop_free(anchors, X509_free);
    return fresh;
}

const struct credential *credential_ref(const struct credential *credential)
{
    atomic_fetch_add(&((struct credential *)credential)->references, 1);
    return credential;
}

void credential_unref(const struct credential *credential)
{
    struct credential *owned = (struct credential *)credential;
    if (!owned || atomic_fetch_sub(&owned->references, 1) > 1)
        return;
    EVP_PKEY_free(owned->key);
    chain_free(owned->chain);
    trust_release(owned->trust);
    bundles_free(&owned->bundles);
    identities_free(&owned->identities);
    free(owned);
}

const char *credential_identity(const struct credential *credential)
{
    return credential->identities.names[0];
}

bool credential_has_identity(const struct credential *credential, const char *identity)
{
    for (size_t i = 0; i < credential->identities.count; i++)
        if (strcmp(credential->identities.names[i], identity) == 0)
            return true;
    return false;
}

int64_t credential_start_ms(const struct credential *credential)
{
    return credential->start_ms;
}

int64_t credential_expiry_ms(const struct credential *credential)
{
    return credential->expiry_ms;
}

struct chain_digest credential_digest(const struct credential *credential)
{
    return credential->digest;
}

bool credential_equal(const struct credential *one, const struct credential *other)
{
    return one->trust == other->trust && chain_equal(one->chain, other->chain) &&
           one->is_federated == other->is_federated &&
           bundles_equal(&one->bundles, &other->bundles);
}

static bool describe(X509 *certificate, bool (*visit)(const struct cert_description *, void *),
                     void *argument)
{
    BIO *pem = BIO_new(BIO_s_mem());
    BIGNUM *number = ASN1_INTEGER_to_BN(X509_get0_serialNumber(certificate), NULL);
    char *serial = number ? BN_bn2dec(number) : NULL;
    const uint8_t *text;
    size_t length;
    bool ok = pem && serial && PEM_write_bio_X509(pem, certificate) && BIO_write(pem, "", 1) == 1 &&
              BIO_mem_contents(pem, &text, &length) &&
              visit(&(struct cert_description){(const char *)text, serial,
                                               certificate_start_ms(certificate),
                                               certificate_expiry_ms(certificate)},
                    argument);
    OPENSSL_free(serial);
    BN_free(number);
    BIO_free(pem);
    return ok;
}

bool credential_describe(const struct credential *credential, enum credential_part part,
                         bool (*visit)(const struct cert_description *description, void *argument),
                         void *argument)
{
    STACK_OF(X509) *parsed =
        chain_parse(part == CREDENTIAL_CHAIN ? credential->chain : credential->trust->roots);
    bool ok = parsed;
    for (size_t i = 0; ok && i < sk_X509_num(parsed); i++)
        ok = describe(sk_X509_value(parsed, i), visit, argument);
    sk_X509_pop_free(parsed, X509_free);
    return ok;
}

bool credential_present(const struct credential *credential, SSL *ssl)
{
    CRYPTO_BUFFER *chain[CHAIN_MOST_LENGTH];
    size_t count = sk_CRYPTO_BUFFER_num(credential->chain);
    for (size_t i = 0; i < count; i++)
        chain[i] = sk_CRYPTO_BUFFER_value(credential->chain, i);
    if (credential->key)
        return SSL_set_chain_and_key(ssl, chain, count, credential->key, NULL);
    return signing_delegate(ssl, chain, count, credential->key_number);
}

const STACK_OF(CRYPTO_BUFFER) *credential_chain(const struct credential *credential)
{
    return credential->chain;
}

struct trust *credential_trust(const struct credential *credential)
{
    return credential->trust;
}

const struct bundles *credential_bundles(const struct credential *credential)
{
    return credential->is_federated ? &credential->bundles : NULL;
}

EVP_PKEY *credential_key(const struct credential *credential)
{
    return credential->key;
}

uint32_t credential_key_number(const struct credential *credential)
{
    return credential->key_number;
}
