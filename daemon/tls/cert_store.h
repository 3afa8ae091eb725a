/* The certificates of local pods, by key: an identity, or whatever a pod names instead. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* A key, its chain and the roots that peers are verified against. Immutable, reference-counted. */
struct credential;
const struct credential *credential_ref(const struct credential *credential);
void credential_unref(const struct credential *credential);
/* When the first certificate of the chain runs out, by the wall clock. */
int64_t credential_expiry_ms(const struct credential *credential);

enum cert_state {
    CERT_AVAILABLE,
    CERT_PENDING,     /* a first fetch is under way; ask again when the observer runs */
    CERT_UNAVAILABLE, /* unknown, expired, or the fetch failed */
};

/* From any thread. CERT_AVAILABLE gives a reference in `out`; otherwise `error` says why not. A
 * miss asks the source, if there is one that can fetch. */
enum cert_state cert_store_get(const char *key, int64_t wall_ms, const struct credential **out,
                               struct error *error);
/* `on_change` runs on the writing thread after a certificate or the revocation lists change. */
void cert_store_observe(void (*on_change)(void));
/* Grows whenever the revocation lists change. From any thread. */
uint64_t cert_store_revocation_generation(void);
