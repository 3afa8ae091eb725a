/* What this worker has learnt about routes: which have failed lately, and how loaded each is.
 * It only changes the order of attempts, so its tables are fixed and a collision is harmless. */
#pragma once

#include "mesh/route/route.h"

/* Puts the plan's candidates in the order to try them: the less loaded of the first two, for their
 * capacity, leads; those that failed lately come last. */
void route_memory_order(const struct route_plan *plan, int64_t now_ms,
                        const struct route *order[ROUTE_MOST_CANDIDATES]);
bool route_memory_failed_lately(const struct route *route, int64_t now_ms);
void route_memory_note_failure(const struct route *route, int64_t now_ms);
void route_memory_note_success(const struct route *route);

/* The count of flows on the route, for flow_set_load. It lasts as long as the thread. */
uint32_t *route_memory_load(const struct route *route);

enum {
    RETRY_ACCOUNTS = 16
};

/* One pod's on one worker, divided among its destinations. Starts zeroed. */
struct retry_budget {
    uint16_t debts[RETRY_ACCOUNTS];
};

/* Whether a flow may go on to another candidate. Each flow earns a part of such a retry, so that a
 * service in trouble does not get several times its load. */
void retry_budget_earn(struct retry_budget *budget, const struct address *destination);
bool retry_budget_spend(struct retry_budget *budget, const struct address *destination);
