#include "base/duration.h"

#include "base/macros.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct unit {
    const char *name;
    double ms;
} units[] = {
    {"h", 3600000}, {"m", 60000}, {"s", 1000},     {"ms", 1}, /* those that we write */
    {"us", 1e-3},   {"ns", 1e-6}, {"d", 86400000}, {"w", 604800000},
};

static const struct unit *find_unit(const char *text, size_t length)
{
    for (size_t i = 0; i < ARRAY_LENGTH(units); i++) {
        if (strlen(units[i].name) == length && memcmp(units[i].name, text, length) == 0)
            return &units[i];
    }
    return NULL;
}

bool duration_parse(const char *text, int64_t *out_ms)
{
    double total_ms = 0;
    do {
        char *end;
        double amount = strtod(text, &end);
        size_t unit_length = strcspn(end, "0123456789");
        const struct unit *unit = find_unit(end, unit_length);
        if (!unit || end == text || end != text + strspn(text, "0123456789."))
            return false;
        total_ms += amount * unit->ms;
        text = end + unit_length;
    } while (*text);
    if (total_ms > (double)DURATION_MOST_MS)
        return false;
    *out_ms = (int64_t)(total_ms + 0.5);
    return true;
}

struct duration_text duration_text(int64_t duration_ms)
{
    const struct unit *unit = duration_ms == 0 ? find_unit("s", 1) : units;
    while (duration_ms % (int64_t)unit->ms != 0)
        unit++;
    struct duration_text out;
    snprintf(out.text, sizeof out.text, "%" PRId64 "%s", duration_ms / (int64_t)unit->ms,
             unit->name);
    return out;
}
