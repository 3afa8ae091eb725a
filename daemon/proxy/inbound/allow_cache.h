/* The connections that one workload's policies have lately allowed, so that a client's next one
 * costs the same under a thousand policies as under none. Zeroed, the cache is empty. */
#pragma once

#include "mesh/authz/authz.h"

enum {
    ALLOW_CACHE_SLOTS = 16
};

struct allow_cache {
    uint64_t policy_generation;
    struct authz_query
        slots[ALLOW_CACHE_SLOTS]; /* identities are names; port 0 marks a free slot */
};

/* `query->identity` is a name, or NULL. Forgets all if the policies have changed. */
bool allow_cache_has(struct allow_cache *cache, uint64_t policy_generation,
                     const struct authz_query *query);
/* Call after allow_cache_has, under the same lock of the mesh. */
void allow_cache_add(struct allow_cache *cache, const struct authz_query *query);
/* Call when the workload's record changes. */
void allow_cache_clear(struct allow_cache *cache);
