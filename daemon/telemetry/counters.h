/* Counts that carry no workload labels. Each thread has its own, and a scrape adds them up. */
#pragma once

#include "base/prelude.h"

enum counter {
    COUNTER_SOCKETS_OUTBOUND, /* gauges go up and down */
    COUNTER_SOCKETS_INBOUND,
    COUNTER_TUNNELS_OUTBOUND,
    COUNTER_TUNNELS_INBOUND,
    COUNTER_POOL_HITS,
    COUNTER_POOL_DIALS,
    COUNTER_RETRIES,
    COUNTER_BUDGET_RESETS,
    COUNTER_REVOKED_OUTBOUND,
    COUNTER_REVOKED_INBOUND,
    COUNTER_SERIES_OVERFLOW,
    COUNTER_CERTIFICATE_FAILURES,
    COUNTER_HANDOVER_AVAILABLE,
    COUNTER_WORKER_MOVES,
    COUNTER_COUNT,
};

extern _Thread_local int64_t counters[COUNTER_COUNT];
