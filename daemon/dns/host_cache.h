/* Each thread's cache of hostnames, in which the last answer outlasts an outage. Lookups of one
 * name share one search. */
#pragma once

#include "dns/host_search.h"

/* Zeroed but for `on_answer`, which may run inside host_cache_find and must not call this module.
 */
struct host_waiter {
    void (*on_answer)(struct host_waiter *waiter, const struct host_answer *answer);
    LIST_ENTRY(host_waiter) link;
    bool waiting;
};

void host_cache_find(const char *hostname, struct host_waiter *waiter);
/* Harmless for one that does not wait. */
void host_cache_cancel(struct host_waiter *waiter);
