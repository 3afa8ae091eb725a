#include "test_certs.h"

#include "tls/tls_context.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void test_require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "failed: %s\n", what);
    abort();
}

static EVP_PKEY *new_key(int rsa_bits)
{
    EVP_PKEY *key = NULL;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_id(rsa_bits ? EVP_PKEY_RSA : EVP_PKEY_EC, NULL);
    REQUIRE(context && EVP_PKEY_keygen_init(context));
    REQUIRE(rsa_bits ? EVP_PKEY_CTX_set_rsa_keygen_bits(context, rsa_bits)
                     : EVP_PKEY_CTX_set_ec_paramgen_curve_nid(context, NID_X9_62_prime256v1));
    REQUIRE(EVP_PKEY_keygen(context, &key));
    EVP_PKEY_CTX_free(context);
    return key;
}

static void add_extension(X509 *certificate, int nid, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, NULL, nid, value);
    REQUIRE(extension && X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

static void add_uris(X509 *certificate, const struct test_cert_spec *spec)
{
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    for (size_t i = 0; i < ARRAY_LENGTH(spec->uris) && spec->uris[i]; i++) {
        size_t length =
            i == 0 && spec->first_uri_length ? spec->first_uri_length : strlen(spec->uris[i]);
        GENERAL_NAME *name = GENERAL_NAME_new();
        ASN1_IA5STRING *text = ASN1_IA5STRING_new();
        REQUIRE(names && name && text && ASN1_STRING_set(text, spec->uris[i], (int)length));
        GENERAL_NAME_set0_value(name, GEN_URI, text);
        REQUIRE(sk_GENERAL_NAME_push(names, name));
    }
    if (spec->uris[0])
        REQUIRE(X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 1, 0));
    GENERAL_NAMES_free(names);
}

struct test_cert test_cert_new(const struct test_cert_spec *spec)
{
    static long serial;
    struct test_cert cert = {X509_new(), spec->key ? spec->key : new_key(spec->rsa_bits)};
    X509 *made = cert.certificate;
    const struct test_cert *issuer = spec->issuer ? spec->issuer : &cert;
    if (spec->key)
        EVP_PKEY_up_ref(spec->key);
    REQUIRE(made && X509_set_version(made, X509_VERSION_3) && X509_set_pubkey(made, cert.key));
    REQUIRE(ASN1_INTEGER_set(X509_get_serialNumber(made), ++serial));
    REQUIRE(X509_gmtime_adj(X509_getm_notBefore(made), spec->start_s ? spec->start_s : -3600));
    REQUIRE(X509_gmtime_adj(X509_getm_notAfter(made), spec->expiry_s ? spec->expiry_s : 86400));
    if (spec->authority) {
        REQUIRE(X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "O", MBSTRING_ASC,
                                           (const uint8_t *)spec->authority, -1, -1, 0));
        add_extension(made, NID_basic_constraints, "critical,CA:TRUE");
    }
    if (spec->usage)
        add_extension(made, NID_ext_key_usage, spec->usage);
    add_uris(made, spec);
    REQUIRE(X509_set_issuer_name(made, X509_get_subject_name(issuer->certificate)));
    REQUIRE(X509_sign(made, issuer->key, spec->sha1 ? EVP_sha1() : EVP_sha256()));
    return cert;
}

void test_cert_free(struct test_cert *cert)
{
    X509_free(cert->certificate);
    EVP_PKEY_free(cert->key);
}

const struct test_cert *test_root(void)
{
    static struct test_cert root;
    struct error error;
    if (!root.key) {
        root = test_cert_new(&(struct test_cert_spec){.authority = "root", .expiry_s = 864000});
        test_require(tls_start(TEST_TLS_OPTIONS, &error), error.text);
    }
    return &root;
}

const struct credential *test_credential_of(const struct test_cert *leaf,
                                            const struct test_cert *intermediate,
                                            const struct test_cert *root)
{
    STACK_OF(X509) *chain = sk_X509_new_null();
    STACK_OF(X509) *roots = sk_X509_new_null();
    REQUIRE(chain && sk_X509_push(chain, leaf->certificate));
    REQUIRE(!intermediate || sk_X509_push(chain, intermediate->certificate));
    REQUIRE(roots && sk_X509_push(roots, root->certificate));
    struct error error;
    const struct credential *credential = credential_new(chain, leaf->key, roots, &error);
    test_require(credential, error.text);
    sk_X509_free(chain);
    sk_X509_free(roots);
    return credential;
}

const struct credential *test_credential(const char *identity)
{
    struct test_cert leaf =
        test_cert_new(&(struct test_cert_spec){.issuer = test_root(), .uris = {identity}});
    const struct credential *credential = test_credential_of(&leaf, NULL, test_root());
    test_cert_free(&leaf);
    return credential;
}

void test_take_text(BIO *bio, struct buffer *out)
{
    const uint8_t *text;
    size_t length;
    REQUIRE(BIO_mem_contents(bio, &text, &length) && buffer_append(out, text, length));
    BIO_free(bio);
}

void test_crl(const struct test_cert *issuer, const struct test_cert *revoked, struct buffer *out)
{
    X509_CRL *crl = X509_CRL_new();
    X509_REVOKED *entry = X509_REVOKED_new();
    const ASN1_TIME *past = X509_get0_notBefore(issuer->certificate);
    BIO *text = BIO_new(BIO_s_mem());
    REQUIRE(crl && entry && text);
    REQUIRE(X509_REVOKED_set_serialNumber(entry, X509_get_serialNumber(revoked->certificate)));
    REQUIRE(X509_REVOKED_set_revocationDate(entry, past) && X509_CRL_add0_revoked(crl, entry));
    REQUIRE(X509_CRL_set_issuer_name(crl, X509_get_subject_name(issuer->certificate)));
    /* Out of date, as such a list still applies. */
    REQUIRE(X509_CRL_set1_lastUpdate(crl, past) && X509_CRL_set1_nextUpdate(crl, past));
    REQUIRE(X509_CRL_sign(crl, issuer->key, EVP_sha256()) && PEM_write_bio_X509_CRL(text, crl));
    test_take_text(text, out);
    X509_CRL_free(crl);
}
