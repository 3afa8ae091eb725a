/* Sets of trust anchors. A node's credentials nearly all have the same, so equal sets are one. */
#pragma once

#include "base/prelude.h"

#include <openssl/pool.h>
#include <openssl/x509.h>

struct trust {
    STACK_OF(CRYPTO_BUFFER) *roots;
    STACK_OF(X509) *anchors; /* the same, parsed */
    unsigned references;
    LIST_ENTRY(trust) link;
};

/* From any thread. NULL when out of memory. */
struct trust *trust_acquire(const STACK_OF(X509) *roots);
struct trust *trust_ref(struct trust *trust);
/* Takes NULL. */
void trust_release(struct trust *trust);
