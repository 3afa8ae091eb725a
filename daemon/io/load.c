#include "io/load.h"

enum {
    CHATTY_PER_SECOND = 100,
    STARVED_PERCENT = 10,
    /* What a starved thread gives up ends its starving, so it must not take that back at once. */
    STARVED_LASTS_US = 1000000,
};

bool load_is_due(const struct load_meter *meter, int64_t now_us)
{
    return now_us - meter->start_us >= LOAD_PERIOD_US;
}

struct load load_take(struct load_meter *meter, int64_t now_us, int64_t used_us)
{
    assert(load_is_due(meter, now_us));
    int64_t period_us = now_us - meter->start_us;
    int64_t waited_us = meter->awake_us - (used_us - meter->used_before_us);
    if (100 * waited_us >= STARVED_PERCENT * period_us)
        meter->starved_until_us = now_us + STARVED_LASTS_US;
    struct load load = {
        .percent = (unsigned)(100 * meter->awake_us / period_us),
        .is_chatty = 1000000 * (int64_t)meter->small_messages >= CHATTY_PER_SECOND * period_us,
        .is_starved = now_us < meter->starved_until_us,
    };
    meter->awake_us = 0;
    meter->small_messages = 0;
    meter->start_us = now_us;
    meter->used_before_us = used_us;
    return load;
}
