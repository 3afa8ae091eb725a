/* Durations as people write them: "30s", "1m30s", "1.5h". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define DURATION_MOST_MS INT64_C(315360000000) /* 3650d */

/* The units are ns, us, ms, s, m, h, d and w. Rounds to milliseconds. */
bool duration_parse(const char *text, int64_t *out_ms);

struct duration_text {
    char text[24];
};
/* In the largest unit that keeps it whole. */
struct duration_text duration_text(int64_t duration_ms);
