/* What all TLS connections of the process share: versions, suites and groups. */
#pragma once

#include "base/error.h"

#include <openssl/base.h>

/* The text stays the caller's, and may be "". */
struct tls_options {
    const char *compliance_policy;
    const char *extra_trust_domains; /* whose clients are admitted, beside those of our own */
    bool tls12_enabled;
};

/* Call before any connection. Fails if this build cannot meet the options. */
bool tls_start(struct tls_options options, struct error *error);
/* After a handshake. Not every library can be told which suites of TLS 1.3 to offer. */
bool tls_check_suite(const SSL *ssl, struct error *error);
/* "BoringSSL" or "AWS-LC", and whether that runs as a FIPS module. */
const char *tls_library_name(void);
bool tls_library_is_fips(void);
/* Gives `context` the versions, suites and groups that the options ask for, and offers ALPN h2 as
 * a client. For connections to the control plane, too. */
bool tls_apply_policy(SSL_CTX *context, struct error *error);
/* By the settings and the compliance policy together. */
bool tls_allows_tls12(void);
