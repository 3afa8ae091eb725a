/* Tells whether a tunnel's flows keep ending so fast that they are gone before it could move to
 * another worker. Such flows batch better in one tunnel than spread over several. */
#pragma once

#include "base/prelude.h"

/* It starts zeroed. */
struct churn {
    int64_t period_start_ms;
    int64_t ended_before_period;
    /* A run is fast periods in a row. */
    int64_t ended_before_run;
    int64_t most_open_in_run;
};

/* Before each stream is opened, with the counts of all that have been opened and that still are. */
void churn_measure(struct churn *churn, int64_t opened, int64_t open, int64_t now_ms);
/* As of the last measure. */
bool churn_is_fast(const struct churn *churn);
