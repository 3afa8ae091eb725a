/* Certificates, keys and revocation lists from PEM text, as people save it: any line endings, a
 * byte-order mark, indentation, and text or other kinds of block around the wanted ones. */
#pragma once

#include "base/error.h"

#include <openssl/x509.h>

enum {
    PEM_MOST_BYTES = 16 * MIB
};

struct pem_text {
    const char *name; /* begins every message about this text: a file's path, say */
    const void *data;
    size_t length;
};

/* Appends all certificates of `text` to `*out`, which it makes if that is NULL, and which is the
 * caller's whatever the result. Having none is an error. */
bool pem_read_certificates(const struct pem_text *text, STACK_OF(X509) **out, struct error *error);
/* The one private key of `text`: PKCS#8, SEC1 or PKCS#1, not encrypted. */
EVP_PKEY *pem_read_key(const struct pem_text *text, struct error *error);
/* Appends all revocation lists of `text` to `out`. Having none is an error. */
bool pem_read_crls(const struct pem_text *text, STACK_OF(X509_CRL) *out, struct error *error);
