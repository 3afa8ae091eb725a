#include "telemetry/quota.h"

#include "base/hash_index.h"

enum {
    WORKLOAD_PERCENT = 90, /* of what the others leave, as with descriptors */
    MOST_CLAIMS = 64,      /* an honest peer makes one for each of its versions and zones */
};

struct quota {
    struct payer payer;
    size_t count;
};

static struct hash_index quotas;

static struct quota *find(const struct payer *payer)
{
    HASH_INDEX_FOREACH (struct quota, quota, &quotas, hash_bytes(payer, sizeof *payer))
        if (quota->payer.workload == payer->workload && quota->payer.claimer == payer->claimer)
            return quota;
    return NULL;
}

static size_t count_of(const struct payer *payer)
{
    const struct quota *quota = find(payer);
    return quota ? quota->count : 0;
}

static bool count_up(const struct payer *payer)
{
    struct quota *quota = find(payer);
    if (!quota) {
        quota = calloc(1, sizeof *quota);
        if (!quota || !hash_index_add(&quotas, hash_bytes(payer, sizeof *payer), quota)) {
            free(quota);
            return false;
        }
        quota->payer = *payer;
    }
    quota->count++;
    return true; /* NOLINT(clang-analyzer-unix.Malloc): the index has it */
}

static void count_down(const struct payer *payer)
{
    struct quota *quota = find(payer);
    assert(quota);
    if (--quota->count > 0)
        return;
    hash_index_remove(&quotas, hash_bytes(payer, sizeof *payer), quota);
    free(quota);
}

enum quota_result quota_take(const struct payer *payer, size_t count, size_t most)
{
    struct payer whole = {payer->workload, NULL};
    if (payer->claimer && count_of(payer) >= MOST_CLAIMS)
        return QUOTA_TOO_MANY_CLAIMS;
    size_t held = payer->workload ? count_of(&whole) : 0;
    if (count >= most || 100 * held >= WORKLOAD_PERCENT * (most - (count - held)) ||
        !count_up(&whole))
        return QUOTA_FULL;
    if (!payer->claimer || count_up(payer))
        return QUOTA_TAKEN;
    count_down(&whole);
    return QUOTA_FULL;
}

void quota_return(const struct payer *payer)
{
    count_down(&(struct payer){payer->workload, NULL});
    if (payer->claimer)
        count_down(payer);
}
