/* SPIFFE identities. */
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
    /* Both are NULL unless the path has Istio's shape: /ns/NAMESPACE/sa/ACCOUNT. */
    const char *namespace;
    size_t namespace_length;
    const char *service_account;
    size_t service_account_length;
};

/* Accepts exactly spiffe://TRUST_DOMAIN/SEGMENT[/SEGMENT...], where each part is made of letters,
 * digits, dots, hyphens and underscores, and is not "." or "..". SPIFFE has no capitals in a trust
 * domain, but istiod takes them. */
bool identity_parse(const char *uri, size_t length, struct identity_parts *out);

struct trust_domain {
    char text[TRUST_DOMAIN_MOST_BYTES + 1];
};

/* Of an identity that is known to be well formed. */
struct trust_domain trust_domain_of(const char *identity);
/* Takes a bare name, or one after the scheme. */
bool trust_domain_parse(const char *text, struct trust_domain *out);
/* `list` has commas or blanks between its names. */
bool trust_domain_is_listed(const char *domain, const char *list);
