#include "log/log_line.h"
#include "base/decimal.h"

#include <jansson.h>

enum {
    /* Room for what may follow a check: an escape, "...", a number and the closing marks. */
    SPARE = 48
};

#define PUT_LITERAL(at, text) ((char *)mempcpy(at, text, sizeof(text) - 1))

static char *put_time(char *at, int64_t wall_us)
{
    static _Thread_local time_t cached_second = -1;
    static _Thread_local char cached[sizeof "2026-01-01T00:00:00."];
    time_t second = (time_t)(wall_us / 1000000);
    if (second != cached_second) {
        struct tm parts;
        strftime(cached, sizeof cached, "%Y-%m-%dT%H:%M:%S.", gmtime_r(&second, &parts));
        cached_second = second;
    }
    at = decimal_put(mempcpy(at, cached, sizeof cached - 1), (uint64_t)wall_us % 1000000, 6);
    return PUT_LITERAL(at, "Z");
}

/* Writes the character at `*text` as JSON escapes it, or U+FFFD for a byte that begins none. */
static char *put_escape(char *at, const char **text)
{
    unsigned char lead = (unsigned char)**text;
    size_t length = strnlen(*text, lead < 0xc0 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4);
    json_t *character = lead == 0x7f ? NULL : json_stringn(*text, length);
    char quoted[sizeof "'\\uD800\\uDC00'"];
    size_t size = json_dumpb(character, quoted, sizeof quoted, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    json_decref(character);
    *text += size > 0 ? length : 1;
    return size > 0 ? mempcpy(at, quoted + 1, size - 2) : PUT_LITERAL(at, "\\uFFFD");
}

static char *put_text(char *at, const char *end, const char *text, bool quoted)
{
    end = at + MIN(end - at, LOG_MOST_VALUE);
    if (quoted)
        *at++ = '"';
    while (*text && at < end) {
        unsigned char byte = (unsigned char)*text;
        if (byte < ' ' || byte > '~') {
            at = put_escape(at, &text);
            continue;
        }
        if (quoted && (byte == '"' || byte == '\\'))
            *at++ = '\\';
        *at++ = *text++;
    }
    if (*text)
        at = PUT_LITERAL(at, "...");
    if (quoted)
        *at++ = '"';
    return at;
}

static char *put_head(char *at, const struct log_entry *entry, bool json)
{
    const char *level = log_level_names[entry->level];
    const char *target = log_target_name(entry->target);
    if (json) {
        at = stpcpy(PUT_LITERAL(at, "{\"level\":\""), level);
        at = put_time(PUT_LITERAL(at, "\",\"time\":\""), entry->wall_us);
        at = stpcpy(PUT_LITERAL(at, "\",\"scope\":\""), target);
        return PUT_LITERAL(at, "\",\"message\":");
    }
    at = put_time(at, entry->wall_us);
    at = stpcpy(PUT_LITERAL(at, "\t"), level);
    at = stpcpy(PUT_LITERAL(at, "\t"), target);
    return PUT_LITERAL(at, "\t");
}

size_t log_line_format(char out[LOG_LINE_SIZE], const struct log_entry *entry, bool json)
{
    const char *end = out + LOG_LINE_SIZE - SPARE;
    char *at = put_text(put_head(out, entry, json), end, entry->message, json);
    char separator = '\t';
    for (size_t i = 0; i < entry->count; i++) {
        const struct log_field *field = &entry->fields[i];
        if (field->kind != LOG_FIELD_NUMBER && !field->text)
            continue;
        size_t key_length = strlen(field->key);
        if (end - at < (ptrdiff_t)key_length + 4)
            break;
        if (json) {
            at = PUT_LITERAL(mempcpy(PUT_LITERAL(at, ",\""), field->key, key_length), "\":");
        } else {
            *at++ = separator;
            at = PUT_LITERAL(mempcpy(at, field->key, key_length), "=");
            separator = ' ';
        }
        at = field->kind == LOG_FIELD_NUMBER
                 ? decimal_put(at, field->number, 1)
                 : put_text(at, end, field->text, json || field->kind == LOG_FIELD_TEXT);
    }
    if (json)
        *at++ = '}';
    *at++ = '\n';
    return (size_t)(at - out);
}
