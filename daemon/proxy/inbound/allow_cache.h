/* The connections that one workload's policies have lately allowed, so that a client's next one
 * costs the same under a thousand policies as under none. Zeroed, the cache is empty. */
#pragma once

#include "mesh/authz/authz.h"

enum {
    ALLOW_CACHE_SLOTS = 16
};

/* The policies' titles are borrowed: they last as long as the generation does. */
struct allowance {
    struct authz_query query; /* its identity is a name; port 0 marks a free slot */
    const char *policy;
    const char *dry_run_denier;
};

struct allow_cache {
    uint64_t policy_generation;
    struct allowance slots[ALLOW_CACHE_SLOTS];
};

/* `query->identity` is a name, or NULL. Forgets all if the policies have changed. NULL on a miss.
 */
const struct allowance *allow_cache_find(struct allow_cache *cache, uint64_t policy_generation,
                                         const struct authz_query *query);
/* Call after allow_cache_find, under the same lock of the mesh. */
void allow_cache_add(struct allow_cache *cache, const struct authz_query *query,
                     const struct authz_verdict *verdict);
/* Call when the workload's record changes. */
void allow_cache_clear(struct allow_cache *cache);
