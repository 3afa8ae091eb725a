#include "settings/duration.h"

#include <inttypes.h>
#include <math.h>

#define BLANKS " \t\r\n"
#define DIGITS "0123456789."
#define DAY_MS 86400e3

static const struct unit {
    double ms;
    const char *names[8];
} units[] = {
    /* The first four are those that we write, by their first names. */
    {3600e3, {"h", "hr", "hour", "hours"}},
    {60e3, {"m", "min", "minute", "minutes"}},
    {1e3, {"s", "sec", "second", "seconds"}},
    {1, {"ms", "msec", "millisecond", "milliseconds"}},
    {1e-3, {"us", "usec", "usecond", "microsecond", "microseconds", "µs", "µsec", "µsecond"}},
    {1e-6, {"ns", "nsec", "nanosecond", "nanoseconds"}},
    {DAY_MS, {"d", "day", "days"}},
    {7 * DAY_MS, {"w", "week", "weeks"}},
    {30 * DAY_MS, {"mon", "month", "months"}},
    {365 * DAY_MS, {"y", "year", "years"}},
};

static const struct unit *find_unit(const char *text, size_t length)
{
    for (const struct unit *unit = units; unit < units + ARRAY_LENGTH(units); unit++) {
        for (size_t i = 0; i < ARRAY_LENGTH(unit->names) && unit->names[i]; i++)
            if (strlen(unit->names[i]) == length && strncasecmp(unit->names[i], text, length) == 0)
                return unit;
    }
    return NULL;
}

static const char *after_blanks(const char *text)
{
    return text + strspn(text, BLANKS);
}

/* Reads a number, its unit and the blanks around them. Returns what follows, or NULL. */
static const char *read_term(const char *text, bool bare_seconds, double *out_ms)
{
    text = after_blanks(text);
    char *end;
    double amount = strtod(text, &end);
    if (end == text || end != text + strspn(text, DIGITS))
        return NULL;
    const char *name = after_blanks(end);
    size_t length = strcspn(name, DIGITS BLANKS "+*");
    /* "1 30" is no sum: a bare number stands last, or before a sign. */
    bool bare = bare_seconds && strchr("+*", *name);
    const struct unit *unit = bare ? find_unit("s", 1) : find_unit(name, length);
    if (!unit)
        return NULL;
    *out_ms = amount * unit->ms;
    return after_blanks(name + length);
}

bool duration_parse(const char *text, bool bare_seconds, int64_t *out_ms)
{
    bool is_product = strchr(text, '*');
    double total_ms = 0;
    double term_ms = 0;
    text = read_term(text, bare_seconds, &total_ms);
    while (text && *text) {
        bool has_sign = *text == (is_product ? '*' : '+');
        if (is_product && !has_sign)
            return false;
        text = read_term(text + has_sign, bare_seconds, &term_ms);
        total_ms = is_product ? total_ms * term_ms / 1000 : total_ms + term_ms;
    }
    *out_ms = llround(fmin(total_ms, (double)DURATION_MOST_MS + 1));
    return text != NULL;
}

struct duration_text duration_text(int64_t duration_ms)
{
    const struct unit *unit = duration_ms == 0 ? find_unit("s", 1) : units;
    while (duration_ms % (int64_t)unit->ms != 0)
        unit++;
    struct duration_text out;
    snprintf(out.text, sizeof out.text, "%" PRId64 "%s", duration_ms / (int64_t)unit->ms,
             unit->names[0]);
    return out;
}
