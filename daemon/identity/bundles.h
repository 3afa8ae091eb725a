/* The roots of foreign trust domains, each of which vouches for its own domain alone. */
#pragma once

#include "identity/pem.h"
#include "identity/trust.h"

enum {
    BUNDLES_MOST = 1024
};

/* Zeroed, it is empty. */
struct bundles {
    struct bundle {
        const char *domain; /* a name */
        struct trust *trust;
    } * list;
    size_t count;
};

/* Takes its own reference, and replaces any bundle of that domain. False when out of memory. */
bool bundles_put(struct bundles *bundles, const char *domain, struct trust *trust);
/* NULL if there is none. It lasts as long as `bundles` has it. */
struct trust *bundles_find(const struct bundles *bundles, const char *domain);
bool bundles_equal(const struct bundles *one, const struct bundles *other);
void bundles_free(struct bundles *bundles);

/* The node's bundles, which count for every workload beside those of its own issuer. */

/* From the control thread: exchanges them with `bundles`. */
void bundles_swap_shared(struct bundles *bundles);
/* From the control thread, until the next exchange. */
const struct bundles *bundles_shared(void);
/* From any thread: a reference, or NULL. */
struct trust *bundles_ref_shared(const char *domain);

/* PEM, or a SPIFFE bundle. One that is blank or has no X.509 root gives true and NULL. */
bool bundle_parse(const struct pem_text *text, struct trust **out, struct error *error);
