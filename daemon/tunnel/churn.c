#include "tunnel/churn.h"

enum {
    FAST_PER_SECOND = 500,
    PERIOD_MS = 10,
    /* A client that replaces all its connections is fast too, but only for one generation. */
    GENERATIONS = 3,
};

void churn_measure(struct churn *churn, int64_t opened, int64_t open, int64_t now_ms)
{
    churn->most_open_in_run = MAX(churn->most_open_in_run, open + 1);
    int64_t period_ms = now_ms - churn->period_start_ms;
    if (period_ms < PERIOD_MS)
        return;
    int64_t ended = opened - open;
    if (1000 * (ended - churn->ended_before_period) < FAST_PER_SECOND * period_ms) {
        churn->ended_before_run = ended;
        churn->most_open_in_run = open + 1;
    }
    churn->period_start_ms = now_ms;
    churn->ended_before_period = ended;
}

bool churn_is_fast(const struct churn *churn)
{
    return churn->ended_before_period - churn->ended_before_run >
           GENERATIONS * churn->most_open_in_run;
}
