#include "identity/certificate.h"

#include "base/name.h"
#include "mesh/identity.h"

#include <openssl/err.h>
#include <openssl/mem.h>
#include <openssl/x509v3.h>
#include <pthread.h>

static bool identities_add(struct identities *identities, const char *text)
{
    const char **names = reallocarray(identities->names, identities->count + 1, sizeof *names);
    if (!names)
        return false;
    identities->names = names;
    names[identities->count] = name_intern(text);
    if (!names[identities->count])
        return false;
    identities->count++;
    return true;
}

void identities_free(struct identities *identities)
{
    for (size_t i = 0; i < identities->count; i++)
        name_unref(identities->names[i]);
    free(identities->names);
    *identities = (struct identities){0};
}

static bool read_name(const GENERAL_NAME *name, struct identities *out, struct error *error)
{
    if (name->type != GEN_URI && name->type != GEN_DNS && name->type != GEN_EMAIL)
        return true;
    const uint8_t *bytes = ASN1_STRING_get0_data(name->d.ia5);
    size_t length = (size_t)ASN1_STRING_length(name->d.ia5);
    for (size_t i = 0; i < length; i++)
        if (bytes[i] == 0 || bytes[i] > 0x7f)
            return error_set(error, "has a subject alternative name with %s",
                             bytes[i] ? "a byte outside ASCII" : "a NUL byte");
    out->uri_count += name->type == GEN_URI;
    struct identity_parts parts;
    if (name->type != GEN_URI || !identity_parse((const char *)bytes, length, &parts))
        return true;
    return identities_add(out, (const char *)bytes) || error_set(error, "did not fit in memory");
}

bool certificate_identities(const X509 *certificate, struct identities *out, struct error *error)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    bool ok = true;
    for (size_t i = 0; ok && i < sk_GENERAL_NAME_num(names); i++)
        ok = read_name(sk_GENERAL_NAME_value(names, i), out, error);
    GENERAL_NAMES_free(names);
    if (ok && out->count == 0)
        return error_set(error, "has no identity: no subject alternative name is a URI of the form "
                                "spiffe://TRUST_DOMAIN/PATH, with parts of "
                                "letters, digits, \".\", \"-\" and \"_\"");
    return ok;
}

static int64_t time_ms(const ASN1_TIME *time)
{
    static const ASN1_TIME epoch = {
        .type = V_ASN1_UTCTIME, .data = (unsigned char *)"700101000000Z", .length = 13};
    int days;
    int seconds;
    return ASN1_TIME_diff(&days, &seconds, &epoch, time) ? ((int64_t)days * 86400 + seconds) * 1000
                                                         : 0;
}

int64_t certificate_start_ms(const X509 *certificate)
{
    return time_ms(X509_get0_notBefore(certificate));
}

int64_t certificate_expiry_ms(const X509 *certificate)
{
    return time_ms(X509_get0_notAfter(certificate));
}

static bool is_held_to_fips;

void certificates_hold_to_fips(bool held)
{
    is_held_to_fips = held;
}

const char *certificate_strength_rule(void)
{
    return is_held_to_fips ? "COMPLIANCE_POLICY allows only P-256, P-384 and RSA of 2048 bits or "
                             "more, with SHA-2"
                           : "use ECDSA P-256, or RSA of 2048 bits or more, with SHA-2";
}

bool certificate_key_is_strong(X509 *certificate)
{
    EVP_PKEY *key = X509_get_pubkey(certificate);
    int type = key ? EVP_PKEY_id(key) : EVP_PKEY_NONE;
    int bits = key ? EVP_PKEY_bits(key) : 0;
    EVP_PKEY_free(key);
    if (type == EVP_PKEY_EC)
        return bits >= 256 && (bits <= 384 || !is_held_to_fips);
    return (type == EVP_PKEY_RSA && bits >= 2048) || (type == EVP_PKEY_ED25519 && !is_held_to_fips);
}

static bool is_strong_digest(int nid)
{
    return nid == NID_sha224 || nid == NID_sha256 || nid == NID_sha384 || nid == NID_sha512;
}

static bool has_sequence_parameter(const X509_ALGOR *algorithm)
{
    return algorithm && algorithm->parameter && algorithm->parameter->type == V_ASN1_SEQUENCE;
}

/* RSA-PSS names its two digests in parameters. One that is left out is SHA-1 (RFC 4055, 3.1). */
static bool pss_digests_are_strong(const X509_ALGOR *signature)
{
    RSA_PSS_PARAMS *parameters =
        has_sequence_parameter(signature)
            ? ASN1_item_unpack(signature->parameter->value.sequence, ASN1_ITEM_rptr(RSA_PSS_PARAMS))
            : NULL;
    X509_ALGOR *mask_digest = NULL;
    if (parameters && has_sequence_parameter(parameters->maskGenAlgorithm)) {
        const ASN1_STRING *der = parameters->maskGenAlgorithm->parameter->value.sequence;
        mask_digest = d2i_X509_ALGOR(NULL, &(const uint8_t *){ASN1_STRING_get0_data(der)},
                                     ASN1_STRING_length(der));
    }
    bool strong = mask_digest && is_strong_digest(OBJ_obj2nid(mask_digest->algorithm)) &&
                  parameters->hashAlgorithm &&
                  is_strong_digest(OBJ_obj2nid(parameters->hashAlgorithm->algorithm));
    X509_ALGOR_free(mask_digest);
    RSA_PSS_PARAMS_free(parameters);
    return strong;
}

bool certificate_signature_is_strong(const X509 *certificate)
{
    int algorithm = X509_get_signature_nid(certificate);
    if (algorithm == NID_rsassaPss)
        return pss_digests_are_strong(X509_get0_tbs_sigalg(certificate));
    int digest = NID_undef;
    OBJ_find_sigid_algs(algorithm, &digest, NULL);
    return algorithm == NID_ED25519 || is_strong_digest(digest);
}

bool certificate_may_sign_others(X509 *certificate)
{
    uint32_t flags = X509_get_extension_flags(certificate);
    return (flags & EXFLAG_CA) ||
           ((flags & EXFLAG_KUSAGE) &&
            (X509_get_key_usage(certificate) & (X509v3_KU_KEY_CERT_SIGN | X509v3_KU_CRL_SIGN)));
}

bool certificate_is_signed_by(X509 *certificate, X509 *issuer)
{
    EVP_PKEY *key = X509_get_pubkey(issuer);
    bool is_signed = key && X509_check_issued(issuer, certificate) == X509_V_OK &&
                     X509_verify(certificate, key) == 1;
    EVP_PKEY_free(key);
    ERR_clear_error();
    return is_signed;
}

bool certificates_read_der(const uint8_t *der, size_t length, STACK_OF(X509) **out)
{
    if (length == 0 || (!*out && !(*out = sk_X509_new_null())))
        return false;
    for (const uint8_t *end = der + length; der < end;) {
        X509 *certificate = d2i_X509(NULL, &der, end - der);
        if (!certificate || !sk_X509_push(*out, certificate)) {
            X509_free(certificate);
            ERR_clear_error();
            return false;
        }
    }
    return true;
}

struct phrase name_phrase(const X509_NAME *name)
{
    struct phrase phrase = {""};
    X509_NAME_oneline(name, phrase.text, sizeof phrase.text);
    return phrase;
}

static CRYPTO_BUFFER_POOL *pool;

static void make_pool(void)
{
    pool = CRYPTO_BUFFER_POOL_new();
}

CRYPTO_BUFFER_POOL *certificate_pool(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_pool);
    return pool; /* if NULL, BoringSSL shares nothing */
}

bool chain_add_bytes(STACK_OF(CRYPTO_BUFFER) *chain, const uint8_t *der, size_t length)
{
    CRYPTO_BUFFER *buffer = CRYPTO_BUFFER_new(der, length, certificate_pool());
    if (buffer && sk_CRYPTO_BUFFER_push(chain, buffer))
        return true;
    CRYPTO_BUFFER_free(buffer);
    return false;
}

bool chain_add(STACK_OF(CRYPTO_BUFFER) *chain, X509 *certificate)
{
    uint8_t *der = NULL;
    int length = i2d_X509(certificate, &der);
    bool ok = length > 0 && chain_add_bytes(chain, der, (size_t)length);
    OPENSSL_free(der);
    return ok;
}

bool chain_equal(const STACK_OF(CRYPTO_BUFFER) *one, const STACK_OF(CRYPTO_BUFFER) *other)
{
    bool equal = sk_CRYPTO_BUFFER_num(one) == sk_CRYPTO_BUFFER_num(other);
    /* In the pool, equal bytes are one buffer. */
    for (size_t i = 0; equal && i < sk_CRYPTO_BUFFER_num(one); i++)
        equal = sk_CRYPTO_BUFFER_value(one, i) == sk_CRYPTO_BUFFER_value(other, i);
    return equal;
}

bool chain_has(const STACK_OF(CRYPTO_BUFFER) *chain, const CRYPTO_BUFFER *certificate)
{
    for (size_t i = 0; i < sk_CRYPTO_BUFFER_num(chain); i++)
        if (sk_CRYPTO_BUFFER_value(chain, i) == certificate)
            return true;
    return false;
}

STACK_OF(X509) *chain_parse(const STACK_OF(CRYPTO_BUFFER) *chain)
{
    STACK_OF(X509) *parsed = sk_X509_new_null();
    for (size_t i = 0; parsed && i < sk_CRYPTO_BUFFER_num(chain); i++) {
        X509 *certificate = X509_parse_from_buffer(sk_CRYPTO_BUFFER_value(chain, i));
        if (!certificate || !sk_X509_push(parsed, certificate)) {
            X509_free(certificate);
            sk_X509_pop_free(parsed, X509_free);
            return NULL;
        }
    }
    return parsed;
}

void chain_free(STACK_OF(CRYPTO_BUFFER) *chain)
{
    sk_CRYPTO_BUFFER_pop_free(chain, CRYPTO_BUFFER_free);
}
