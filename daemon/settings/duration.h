/* Durations as people write them, and as ztunnel reads them: "30s", "1.5h", "1 min 30 sec". */
#pragma once

#include "base/prelude.h"

#define DURATION_MOST_MS INT64_C(315360000000) /* 3650d */

/* Terms are added, with or without "+" between them, or else all multiplied with "*", as seconds.
 * A number with no unit is seconds, if `bare_seconds` allows it. The result is rounded to
 * milliseconds, and is DURATION_MOST_MS + 1 for all that are longer. */
bool duration_parse(const char *text, bool bare_seconds, int64_t *out_ms);

struct duration_text {
    char text[24];
};
/* In the largest unit that keeps it whole. */
struct duration_text duration_text(int64_t duration_ms);
