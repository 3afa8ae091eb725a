/* The two clocks. Code that decides takes the time as an argument, so tests can fake it. */
#pragma once

#include "base/prelude.h"

#include <time.h>

static inline int64_t clock_read_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* For durations and deadlines. All processes of a machine share it. */
static inline int64_t clock_monotonic_us(void)
{
    return clock_read_us(CLOCK_MONOTONIC);
}

static inline int64_t clock_monotonic_ms(void)
{
    return clock_monotonic_us() / 1000;
}

/* For certificates and logs. It can jump. */
static inline int64_t clock_wall_ms(void)
{
    return clock_read_us(CLOCK_REALTIME) / 1000;
}

/* libev counts in seconds. */
static inline double clock_seconds(int64_t duration_ms)
{
    return (double)duration_ms / 1000;
}
