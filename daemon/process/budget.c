#include "process/budget.h"

#include "base/queue.h"
#include "process/memory_limit.h"
#include "settings/settings.h"

enum {
    /* The kernel's socket buffers count against the same limit, and so does the mesh. */
    LIMIT_DIVISOR = 4,
    /* What any pod may hold, whatever the others do: enough for a flow at full speed. */
    ASSURED_BYTES = 512 * 1024,
    ASSURED_DIVISOR = 16,
};

static size_t whole_bytes = SIZE_MAX;

size_t budget_choose(void)
{
    return settings.buffer_budget_bytes
               ?: memory_limit_bytes("/proc/self/cgroup", "/sys/fs/cgroup") / LIMIT_DIVISOR;
}

void budget_start(size_t bytes, unsigned workers)
{
    whole_bytes = bytes;
    queue_share_out(bytes / 2, 1 + workers); /* the first is for all other threads */
}

size_t budget_bytes(void)
{
    return whole_bytes;
}

bool budget_is_ample(void)
{
    return queue_is_within_shares() || queue_total_bytes() <= whole_bytes / 2;
}

enum budget_level budget_level_for(size_t held_bytes)
{
    size_t free_bytes = whole_bytes - MIN(queue_total_bytes(), whole_bytes);
    if (held_bytes <= MAX(free_bytes, MIN(ASSURED_BYTES, whole_bytes / ASSURED_DIVISOR)))
        return BUDGET_AMPLE;
    if (held_bytes / 3 <= free_bytes)
        return BUDGET_TIGHT;
    return held_bytes / 7 <= free_bytes ? BUDGET_SHORT : BUDGET_EXCEEDED;
}

void budget_charge(struct budget_account *account, uint32_t *charged, size_t bytes)
{
    uint32_t before = *charged;
    *charged = (uint32_t)MIN(bytes, UINT32_MAX);
    if (!account || *charged == before)
        return;
    size_t held = atomic_load_explicit(&account->bytes, memory_order_relaxed);
    assert(held >= before);
    atomic_store_explicit(&account->bytes, held - before + *charged, memory_order_relaxed);
    if (*charged > before && account->on_growth)
        account->on_growth(account->owner);
}
