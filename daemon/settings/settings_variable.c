#include "settings/settings_variable.h"

#include "base/buffer.h"
#include "log/log.h"
#include "settings/duration.h"

#include <inttypes.h>

/* Whether `text`, in any case and with any blanks around it, is one of the NULL-ended `words`. */
static bool is_one_of(const char *text, const char *const *words)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    size_t length = strlen(text);
    while (length > 0 && strchr(blanks, text[length - 1]))
        length--;
    while (*words && (strlen(*words) != length || strncasecmp(*words, text, length) != 0))
        words++;
    return *words != NULL;
}

/* Each of these appends what stands in for `text`. False if nothing can. */

/* A word that says neither is off, as in ztunnel. */
static bool stand_in_for_word(const struct setting *row, const char *text, struct buffer *out)
{
    static const char *const on[] = {"true", "t", "1", "yes", "y", "on", "enabled", "enable", NULL};
    if (row->kind == SETTING_SWITCH)
        buffer_append_text(out, is_one_of(text, on) ? "true" : "false");
    else
        buffer_append_text(out,
                           row->choices[is_one_of(text, (const char *[]){row->choices[1], NULL})]);
    return true;
}

/* Too much is the most. Too little is the default, since the least can be harsh: with one keepalive
 * probe, one lost packet would end a connection. */
static bool stand_in_for_amount(const struct setting *row, const char *text, struct buffer *out)
{
    bool is_duration = row->kind == SETTING_DURATION;
    int64_t most = setting_most(row);
    int64_t amount;
    if (!(is_duration ? duration_parse(text, true, &amount) : setting_parse_count(text, &amount)) ||
        (amount >= row->least && amount <= most))
        return false;
    struct error initial;
    setting_show_default(row, &initial);
    if (amount < row->least)
        buffer_append_text(out, row->too_little ? row->too_little : initial.text);
    else if (is_duration)
        buffer_append_text(out, duration_text(most).text);
    else
        buffer_printf(out, "%" PRId64, most);
    return true;
}

/* ztunnel takes any bare word for a target. Here, one that names none is left out. */
static bool stand_in_for_filter(const char *text, struct buffer *out)
{
    char *words = strdup(text);
    out->failed = !words;
    for (char *rest = words, *word; (word = strsep(&rest, ", "));) {
        if (*word && (strchr(word, '=') || log_check_filter(word, &(struct error){0})))
            buffer_printf(out, "%s%s", out->length > 0 ? "," : "", word);
    }
    free(words);
    if (out->length == 0)
        buffer_append_text(out, settings_defaults.log_filter);
    return true;
}

static bool find_stand_in(const struct setting *row, const char *text, struct buffer *out)
{
    if (row->kind == SETTING_FILTER)
        return stand_in_for_filter(text, out);
    if (row->kind == SETTING_SWITCH || row->kind == SETTING_CHOICE)
        return stand_in_for_word(row, text, out);
    return stand_in_for_amount(row, text, out);
}

/* Adds to `error`, which says what is wrong with `text`, what has taken its place. */
static bool apply_stand_in(const struct setting *row, const char *text, struct settings *out,
                           struct error *error)
{
    struct error fault = *error;
    struct buffer stand_in = {0};
    bool applied = find_stand_in(row, text, &stand_in) && !stand_in.failed &&
                   setting_from_text(row, (const char *)stand_in.data, out, error);
    if (applied)
        error_set(error, "%s; using %.200s", fault.text, (const char *)stand_in.data);
    buffer_free(&stand_in);
    return applied;
}

bool setting_from_variable(const struct setting *row, const char *name, const char *text,
                           struct settings *out, struct error *error)
{
    if (!text || (!text[0] && !setting_is_text(row)))
        return true;
    /* Only in a variable is a bare number seconds. */
    int64_t duration_ms;
    struct duration_text with_unit;
    if (row->kind == SETTING_DURATION && duration_parse(text, true, &duration_ms) &&
        duration_ms <= DURATION_MOST_MS) {
        with_unit = duration_text(duration_ms);
        text = with_unit.text;
    }
    return setting_from_text(row, text, out, error) ||
           (row->lenient && apply_stand_in(row, text, out, error) &&
            settings_warn(out, name, error)) ||
           error_prefix(error, "%s", name);
}

bool settings_warn(struct settings *out, const char *name, struct error *error)
{
    if (!out->warnings)
        out->warnings = json_object();
    /* The text quotes a value, which need not be UTF-8. The log escapes it. */
    return json_object_set_new_nocheck(out->warnings, name, json_string_nocheck(error->text)) ==
               0 ||
           error_set(error, "out of memory");
}
