#include "source/ca/ca_schedule.h"

enum {
    LEAST_RENEWAL_DELAY_MS = 1000,
    FIRST_RETRY_MS = 1000,
    LONGEST_RETRY_MS = 150000,
};

/* 0 to `most`. */
static int64_t roll(uint64_t dice, int64_t most)
{
    return (int64_t)(dice % (uint64_t)(MAX(most, 0) + 1));
}

int64_t ca_renew_at_ms(struct cert_times times, int64_t now_ms, uint64_t dice)
{
    /* A node fetches its certificates together; the jitter spreads their renewals. */
    int64_t lifetime_ms = times.expiry_ms - times.start_ms;
    int64_t halfway_ms = times.start_ms + lifetime_ms / 2 - roll(dice, lifetime_ms / 20);
    return MAX(halfway_ms, now_ms + MAX((times.expiry_ms - now_ms) / 4, LEAST_RENEWAL_DELAY_MS));
}

int64_t ca_retry_delay_ms(unsigned failures, int64_t expiry_ms, int64_t now_ms, uint64_t dice)
{
    int64_t full_ms = MIN((int64_t)FIRST_RETRY_MS << MIN(failures - 1, 16U), LONGEST_RETRY_MS);
    int64_t delay_ms = full_ms * 4 / 5 + roll(dice, full_ms * 2 / 5);
    return expiry_ms > now_ms ? MIN(delay_ms, expiry_ms - now_ms) : delay_ms;
}

enum ca_verdict ca_judge(struct cert_times fresh, int64_t expiry_ms, int64_t now_ms)
{
    if (fresh.expiry_ms <= now_ms)
        return CA_REFUSE;
    /* With nothing better, try it: the clock that is wrong may be ours. */
    if (fresh.start_ms <= now_ms || expiry_ms <= now_ms)
        return CA_USE;
    return fresh.start_ms <= expiry_ms ? CA_HOLD : CA_REFUSE;
}
