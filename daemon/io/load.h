/* What a thread has been doing, period by period. */
#pragma once

#include "base/prelude.h"

enum {
    LOAD_PERIOD_US = 50000
};

struct load_meter {
    /* Its owner adds to these two. */
    int64_t awake_us;
    unsigned small_messages;

    int64_t start_us;
    int64_t used_before_us;
    int64_t starved_until_us;
};

struct load {
    unsigned percent; /* of the time that it was awake */
    bool is_chatty;   /* small messages were frequent */
    bool is_starved;  /* it has lately had work and no core */
};

bool load_is_due(const struct load_meter *meter, int64_t now_us);
/* Ends the period, and starts the next. `used_us` is the thread's processor time so far. */
struct load load_take(struct load_meter *meter, int64_t now_us, int64_t used_us);
