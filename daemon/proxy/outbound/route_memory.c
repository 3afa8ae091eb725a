#include "proxy/outbound/route_memory.h"

#include "base/dice.h"

enum {
    SLOTS = 1024,
    FAILURE_MEMORY_MS = 30000,
    /* In flows: a retry costs five, and a thousand retries can be saved up. */
    RETRY_COST = 5,
    RETRY_MOST_DEBT = 1000 * RETRY_COST,
};

static _Thread_local struct {
    uint32_t flows;
    uint32_t failed_route; /* the upper half of its hash, or 0 */
    int64_t failed_until_ms;
} slots[SLOTS];

/* Bit 32 is set, so that the upper half is never the 0 that means no failure. */
static uint64_t hash_of(const struct route *route)
{
    uint64_t words[2];
    memcpy(words, &route->next_hop.ip, sizeof words);
    uint64_t state = words[0] ^ (uintptr_t)route->resolve;
    state = dice_next(&state) ^ words[1];
    state = dice_next(&state) ^ ((uint64_t)route->next_hop.port << 16 | route->authority.port);
    return dice_next(&state) | (uint64_t)1 << 32;
}

static uint16_t slot_of(const struct route *route)
{
    return (uint16_t)(hash_of(route) % SLOTS);
}

bool route_memory_failed_lately(const struct route *route, int64_t now_ms)
{
    uint16_t slot = slot_of(route);
    return slots[slot].failed_route == hash_of(route) >> 32 && now_ms < slots[slot].failed_until_ms;
}

/* Counting the new flow too. Otherwise an idle endpoint would beat one of nine times its capacity
 * that has a single flow, and light traffic would ignore the weights. */
static bool second_is_less_loaded(const struct route *first, const struct route *second)
{
    /* Another address of one endpoint is no other choice. */
    return first->workload && second->workload && first->workload != second->workload &&
           (slots[slot_of(second)].flows + UINT64_C(1)) * first->workload->capacity <=
               (uint64_t)slots[slot_of(first)].flows * second->workload->capacity;
}

void route_memory_order(const struct route_plan *plan, int64_t now_ms,
                        const struct route *order[ROUTE_MOST_CANDIDATES])
{
    size_t count = 0;
    for (size_t i = 0; i < plan->count; i++)
        if (plan->count == 1 || !route_memory_failed_lately(&plan->candidates[i], now_ms))
            order[count++] = &plan->candidates[i];
    if (count >= 2 && second_is_less_loaded(order[0], order[1])) {
        const struct route *first = order[0];
        order[0] = order[1];
        order[1] = first;
    }
    for (size_t i = 0; count < plan->count; i++)
        if (route_memory_failed_lately(&plan->candidates[i], now_ms))
            order[count++] = &plan->candidates[i];
}

void route_memory_note_failure(const struct route *route, int64_t now_ms)
{
    uint16_t slot = slot_of(route);
    slots[slot].failed_route = (uint32_t)(hash_of(route) >> 32);
    slots[slot].failed_until_ms = now_ms + FAILURE_MEMORY_MS;
}

void route_memory_note_success(const struct route *route)
{
    uint16_t slot = slot_of(route);
    if (slots[slot].failed_route == hash_of(route) >> 32)
        slots[slot].failed_route = 0;
}

uint32_t *route_memory_load(const struct route *route)
{
    return &slots[slot_of(route)].flows;
}

/* The addresses of a cluster's services differ most in their last byte. */
static uint16_t *debt_for(struct retry_budget *budget, const struct address *destination)
{
    uint8_t last = destination->ip.bytes[sizeof destination->ip.bytes - 1];
    return &budget->debts[(last + destination->port) % RETRY_ACCOUNTS];
}

void retry_budget_earn(struct retry_budget *budget, const struct address *destination)
{
    uint16_t *debt = debt_for(budget, destination);
    *debt -= *debt > 0;
}

bool retry_budget_spend(struct retry_budget *budget, const struct address *destination)
{
    uint16_t *debt = debt_for(budget, destination);
    if (*debt + RETRY_COST > RETRY_MOST_DEBT)
        return false;
    *debt += RETRY_COST;
    return true;
}
