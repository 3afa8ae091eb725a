/* Searches for a certification path. BoringSSL takes the first issuer that fits by name and never
 * goes back, which fails among namesakes, reissues and leftovers. So this file lists the possible
 * paths, and has the library verify them one at a time. Any thread may call it. */
#pragma once

#include "base/error.h"

#include <openssl/x509.h>

enum {
    CHAIN_MOST_LENGTH = 16 /* a leaf and its intermediates */
};

enum path_purpose {
    PATH_FOR_CLIENT,
    PATH_FOR_SERVER,
    PATH_FOR_EITHER, /* extended key usages are not looked at */
};

struct path_fault {
    uint8_t alert;          /* TLS's name for it */
    const X509 *culprit;    /* one of the query's certificates, or NULL for the leaf */
    struct error predicate; /* "expired at ..." */
};

struct path_query {
    X509 *leaf;
    const STACK_OF(X509) *intermediates; /* in any order, and may hold the leaf */
    const STACK_OF(X509) *anchors;       /* self-signed or not */
    enum path_purpose purpose;
    int64_t wall_ms;
    /* May be NULL. Has the last word on each valid path; the search goes on if it refuses. */
    bool (*accept)(const STACK_OF(X509) *path, const void *context, struct path_fault *fault);
    const void *context;
};

/* A valid path with strong keys and signatures, from leaf to anchor, for sk_X509_pop_free. If there
 * is none, NULL and the most telling fault. The work is bounded, whatever the certificates. */
STACK_OF(X509) *path_find(const struct path_query *query, struct path_fault *fault);

/* Returns false. */
bool path_fault_set(struct path_fault *fault, uint8_t alert, const X509 *culprit,
                    const char *format, ...) PRINTF_LIKE(4, 5);
