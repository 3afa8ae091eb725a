#include "tunnel/churn.h"

enum {
    FAST_PER_SECOND = 500,
    PERIOD_MS = 20,
    /* A client that replaces all its connections at once is fast for a moment too. */
    PERIODS_TO_BELIEVE = 5,
};

void churn_measure(struct churn *churn, int64_t ended, int64_t now_ms)
{
    int64_t period_ms = now_ms - churn->since_ms;
    if (period_ms < PERIOD_MS)
        return;
    bool was_fast = 1000 * (ended - churn->ended_before) >= FAST_PER_SECOND * period_ms;
    unsigned fast_periods = was_fast ? MIN(churn->fast_periods + 1, PERIODS_TO_BELIEVE) : 0;
    *churn = (struct churn){now_ms, ended, fast_periods};
}

bool churn_is_fast(const struct churn *churn)
{
    return churn->fast_periods == PERIODS_TO_BELIEVE;
}
