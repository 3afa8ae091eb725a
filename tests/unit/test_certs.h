/* Throwaway certificates, made in memory. Any failure aborts the test program. */
#pragma once

#include "identity/credential.h"
#include "tls/tls_context.h"

/* For helpers that run outside cmocka too. */
#define REQUIRE(condition) test_require(condition, #condition)
void test_require(bool holds, const char *what);

/* A new reference to a credential for `identity`, valid for a day, under one CA that all share.
 * The first call also runs tls_start. */
const struct credential *test_credential(const char *identity);

struct test_cert {
    X509 *certificate;
    EVP_PKEY *key;
};

/* Zeroed, it asks for a self-signed P-256 leaf, valid from an hour ago for a day. */
struct test_cert_spec {
    const struct test_cert *issuer;
    const char *authority; /* makes a CA with this name */
    const char *uris[3];
    size_t first_uri_length; /* if it holds a NUL */
    const char *usage;       /* extended key usage, such as "serverAuth" */
    int rsa_bits;
    EVP_PKEY *key; /* to use in place of a new one */
    bool sha1;
    long start_s; /* both from now */
    long expiry_s;
};

struct test_cert test_cert_new(const struct test_cert_spec *spec);
void test_cert_free(struct test_cert *cert);
/* The CA of test_credential. */
const struct test_cert *test_root(void);
/* `intermediate` may be NULL. */
const struct credential *test_credential_of(const struct test_cert *leaf,
                                            const struct test_cert *intermediate,
                                            const struct test_cert *root);
/* Appends a PEM revocation list of `issuer` that names `revoked`. */
void test_crl(const struct test_cert *issuer, const struct test_cert *revoked, struct buffer *out);
/* Appends the contents of the memory BIO, and frees it. */
void test_take_text(BIO *bio, struct buffer *out);

#define TEST_TLS_OPTIONS ((struct tls_options){"", "", false})
