/* SPIFFE identities, in the one form that Istio gives them. */
#pragma once

#include "base/prelude.h"

#define IDENTITY_SCHEME "spiffe://"

/* SPIFFE's own limits. */
enum {
    IDENTITY_MOST_BYTES = 2048,
    TRUST_DOMAIN_MOST_BYTES = 255,
};

/* The parts point into the URI and do not end in a NUL. */
struct identity_parts {
    const char *trust_domain;
    size_t trust_domain_length;
    const char *namespace;
    size_t namespace_length;
    const char *service_account;
    size_t service_account_length;
};

/* Accepts exactly spiffe://TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT, where each part is made of
 * letters, digits, dots, hyphens and underscores, and is not "." or "..". SPIFFE has no capitals in
 * a trust domain, but istiod takes them. */
bool identity_parse(const char *uri, size_t length, struct identity_parts *out);
