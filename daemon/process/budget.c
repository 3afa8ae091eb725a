#include "process/budget.h"

#include "base/queue.h"
#include "process/memory_limit.h"
#include "settings/settings.h"

/* The kernel's socket buffers count against the same limit, and so does the mesh. */
enum {
    LIMIT_DIVISOR = 4
};

static size_t budget_bytes = SIZE_MAX;

size_t budget_start(void)
{
    budget_bytes = settings.buffer_budget_bytes;
    if (budget_bytes == 0)
        budget_bytes = memory_limit_bytes("/proc/self/cgroup", "/sys/fs/cgroup") / LIMIT_DIVISOR;
    return budget_bytes;
}

enum budget_level budget_level(void)
{
    size_t used = queue_total_bytes();
    size_t eighth = budget_bytes / 8;
    if (used <= 4 * eighth)
        return BUDGET_AMPLE;
    if (used <= 6 * eighth)
        return BUDGET_TIGHT;
    return used <= 7 * eighth ? BUDGET_SHORT : BUDGET_EXCEEDED;
}

size_t budget_left_bytes(void)
{
    size_t short_bytes = 6 * (budget_bytes / 8);
    return short_bytes - MIN(queue_total_bytes(), short_bytes);
}
