/* The node-wide budget for bytes that wait in queues, and how hard each pod presses on it.
 *
 * A pod is judged by what it holds against what is still free (Choudhury and Hahne's dynamic
 * thresholds). A lone pod can so use nearly all, and one that holds little is left alone however
 * much another holds. */
#pragma once

#include "base/margin.h"

#include <stdatomic.h>

enum budget_level {
    BUDGET_AMPLE,
    BUDGET_TIGHT,    /* it holds more than is free: it gets no headroom, and no reading ahead */
    BUDGET_SHORT,    /* three times that: no more credit, and its stalled flows are reset */
    BUDGET_EXCEEDED, /* seven times: its tunnels are not read */
};

/* What one pod holds on one worker. Other threads read `bytes` alone. */
struct budget_account {
    _Alignas(CACHE_LINE) atomic_size_t bytes;
    enum budget_level level;
    void (*on_growth)(void *owner); /* may be NULL. May raise `level`, and else only take note */
    void *owner;
};

/* By the settings, or else the memory that the daemon may use. It reads files. */
size_t budget_choose(void);
/* Call before the workers start. Until then the budget has no end. */
void budget_start(size_t bytes, unsigned workers);

size_t budget_bytes(void);

/* Whether so little is used that every pod's level is BUDGET_AMPLE. */
bool budget_is_ample(void);

enum budget_level budget_level_for(size_t held_bytes);

/* For a holder whose part of the account was `*charged`, and now is `bytes`. Takes NULL. */
void budget_charge(struct budget_account *account, uint32_t *charged, size_t bytes);

/* Takes NULL. */
static inline enum budget_level budget_level(const struct budget_account *account)
{
    return account ? account->level : BUDGET_AMPLE;
}
