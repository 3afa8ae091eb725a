/* What a CA is sent to certify an identity. */
#pragma once

#include "base/buffer.h"

#include <openssl/evp.h>

/* Makes a P-256 key, and appends a PKCS#10 request for it in PEM to `out`: no subject, and
 * `identity` as the one subject alternative name. NULL when out of memory. */
EVP_PKEY *signing_request_new(const char *identity, struct buffer *out);
