/* The rows of settings/settings_table.inc at run time, and their values to and from text and JSON.
 */
#pragma once

#include "settings/settings.h"

enum setting_kind {
    SETTING_TEXT,
    SETTING_PATH,
    SETTING_FILTER,
    SETTING_LISTENER,
    SETTING_SERVER,
    SETTING_SWITCH, /* those before it hold text */
    SETTING_CHOICE,
    SETTING_TRISTATE,
    SETTING_NUMBER,
    SETTING_WORKERS,
    SETTING_DURATION,
};

struct setting {
    const char *section; /* if set, this row is only the heading of those after it */
    enum setting_kind kind;
    size_t offset; /* in struct settings */
    const char *key;
    const char *variable;
    const char *help;

    int64_t least; /* of a number, or of a duration in milliseconds */
    int64_t most;  /* 0 for the most that the kind allows */
    const char *choices[2];
    const char *shown_default; /* where the default is worked out at start */
    bool off_with_file;        /* its default does not hold with --config */
    bool istio_only;           /* it has no effect with --config, and is refused in the file */
    bool needs_key;            /* with --config, its variable has no effect */
    bool may_be_path; /* text from the file is a path beside it, unless it is SYSTEM or PEM */
    bool any_case;
    bool lenient;           /* see settings/settings_variable.h */
    const char *too_little; /* what stands in for that, if not the default */
    bool reloads;
    bool secret;
};

/* Ends with a row that has neither section nor key. */
extern const struct setting settings_table[];
#define SETTINGS_FOREACH(row)                                                                      \
    for (const struct setting *(row) = settings_table; (row)->section || (row)->key; (row)++)

static inline bool setting_is_text(const struct setting *setting)
{
    return setting->kind < SETTING_SWITCH;
}

/* The row of a field. */
#define SETTING_OF(field) setting_at(offsetof(struct settings, field))
const struct setting *setting_at(size_t offset);
int64_t setting_most(const struct setting *setting);
/* The values that it takes, in words. */
void setting_describe(const struct setting *setting, struct error *out);

/* Digits, perhaps after a plus sign. INT64_MAX for all that are higher. */
bool setting_parse_count(const char *text, int64_t *out);

/* Both copy what they keep into `out->storage`. The message says what values the setting takes. */
bool setting_from_text(const struct setting *setting, const char *text, struct settings *out,
                       struct error *error);
bool setting_from_json(const struct setting *setting, const json_t *value, struct settings *out,
                       struct error *error);
/* The value as the file would hold it, secret or not. NULL when out of memory. */
json_t *setting_to_json(const struct setting *setting, const struct settings *from);
/* The default as a variable would hold it, or in words. */
void setting_show_default(const struct setting *setting, struct error *out);

/* Makes `*field` a copy of `length` bytes of `text` that `owner` keeps. The text must be UTF-8. */
bool settings_keep(struct settings *owner, const char **field, const char *text, size_t length,
                   struct error *error);
