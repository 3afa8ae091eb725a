/* The wait before another attempt to reach istiod or istio-cni. */
#pragma once

#include "base/prelude.h"

enum {
    BACKOFF_FIRST_MS = 20,
    BACKOFF_LONGEST_MS = 15000,
};

/* Doubles with each failure in a row. Up to half is taken off by chance, so that the nodes of a
 * cluster do not all come back at one moment. */
static inline int64_t backoff_delay_ms(unsigned failures, uint64_t dice)
{
    int64_t full_ms = MIN((int64_t)BACKOFF_FIRST_MS << MIN(failures, 16U), BACKOFF_LONGEST_MS);
    return full_ms - (int64_t)(dice % (uint64_t)(full_ms / 2 + 1));
}
