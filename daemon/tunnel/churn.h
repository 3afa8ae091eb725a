/* Tells whether a tunnel's flows keep ending so fast that they are gone before it could move to
 * another worker. Such flows batch better in one tunnel than spread over several. */
#pragma once

#include "base/prelude.h"

/* It starts zeroed. */
struct churn {
    int64_t since_ms;
    int64_t ended_before;
    unsigned fast_periods; /* in a row */
};

/* `ended` counts all streams that the tunnel has ended so far. */
void churn_measure(struct churn *churn, int64_t ended, int64_t now_ms);
/* As of the last measure. */
bool churn_is_fast(const struct churn *churn);
