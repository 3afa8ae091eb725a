#include "proxy/inbound/allow_cache.h"

#include "base/name.h"

static struct allowance *slot_for(struct allow_cache *cache, const struct authz_query *query)
{
    return &cache->slots[(query->source.bytes[15] + query->destination.port) % ALLOW_CACHE_SLOTS];
}

const struct allowance *allow_cache_find(struct allow_cache *cache, uint64_t policy_generation,
                                         const struct authz_query *query)
{
    if (cache->policy_generation != policy_generation)
        allow_cache_clear(cache);
    cache->policy_generation = policy_generation;
    const struct allowance *found = slot_for(cache, query);
    const struct authz_query *slot = &found->query;
    bool is_same = slot->destination.port != 0 && slot->identity == query->identity &&
                   ip_equal(&slot->source, &query->source) &&
                   ip_equal(&slot->application.ip, &query->application.ip) &&
                   !slot->application.port == !query->application.port &&
                   address_equal(&slot->destination, &query->destination);
    return is_same ? found : NULL;
}

void allow_cache_add(struct allow_cache *cache, const struct authz_query *query,
                     const struct authz_verdict *verdict)
{
    struct allowance *slot = slot_for(cache, query);
    name_ref(query->identity);
    name_unref(slot->query.identity);
    *slot = (struct allowance){*query, verdict->policy, verdict->dry_run_denier};
}

void allow_cache_clear(struct allow_cache *cache)
{
    for (size_t i = 0; i < ALLOW_CACHE_SLOTS; i++)
        name_unref(cache->slots[i].query.identity);
    *cache = (struct allow_cache){0};
}
