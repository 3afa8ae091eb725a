#include "identity/signing_request.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

static EVP_PKEY *new_key(void)
{
    EVP_PKEY *key = NULL;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_id(EVP_PKEY_EC, NULL);
    bool ok = context && EVP_PKEY_keygen_init(context) &&
              EVP_PKEY_CTX_set_ec_paramgen_curve_nid(context, NID_X9_62_prime256v1) &&
              EVP_PKEY_keygen(context, &key);
    EVP_PKEY_CTX_free(context);
    if (ok)
        return key;
    EVP_PKEY_free(key);
    return NULL;
}

/* Critical, as RFC 5280 asks when there is no subject; some CAs insist. */
static bool add_identity(X509_REQ *request, const char *identity)
{
    GENERAL_NAME name = {.type = GEN_URI, .d.uniformResourceIdentifier = ASN1_IA5STRING_new()};
    GENERAL_NAMES *names = sk_GENERAL_NAME_new_null();
    STACK_OF(X509_EXTENSION) *extensions = NULL;
    bool ok = name.d.ia5 && names && ASN1_STRING_set(name.d.ia5, identity, -1) &&
              sk_GENERAL_NAME_push(names, &name) &&
              X509V3_add1_i2d(&extensions, NID_subject_alt_name, names, 1, 0) == 1 &&
              X509_REQ_add_extensions(request, extensions);
    sk_X509_EXTENSION_pop_free(extensions, X509_EXTENSION_free);
    sk_GENERAL_NAME_free(names);
    ASN1_IA5STRING_free(name.d.ia5);
    return ok;
}

EVP_PKEY *signing_request_new(const char *identity, struct buffer *out)
{
    EVP_PKEY *key = new_key();
    X509_REQ *request = X509_REQ_new();
    BIO *pem = BIO_new(BIO_s_mem());
    const uint8_t *text;
    size_t length;
    bool ok = key && request && pem && X509_REQ_set_pubkey(request, key) &&
              add_identity(request, identity) && X509_REQ_sign(request, key, EVP_sha256()) &&
              PEM_write_bio_X509_REQ(pem, request) && BIO_mem_contents(pem, &text, &length) &&
              buffer_append(out, text, length);
    BIO_free(pem);
    X509_REQ_free(request);
    if (ok)
        return key;
    EVP_PKEY_free(key);
    return NULL;
}
