#include "cli/flows/log_fields.h"

#include <ctype.h>

#define BLANKS " \t\r\n"

static void keep(struct log_fields *fields, const char *key, size_t length, const char *value)
{
#define LOG_KEY_ROW(name, text) {text, sizeof(text) - 1},
    static const struct {
        const char *text;
        size_t length;
    } keys[] = {LOG_KEYS(LOG_KEY_ROW)};
    for (size_t i = 0; i < KEY_COUNT; i++) {
        if (keys[i].length == length && keys[i].text[length - 1] == key[length - 1] &&
            memcmp(keys[i].text, key, length) == 0) {
            fields->values[i] = value;
            return;
        }
    }
}

static char printable(unsigned character)
{
    return character >= ' ' && character <= '~'                          ? (char)character
           : character == '\t' || character == '\n' || character == '\r' ? ' '
                                                                         : '?';
}

/* `*at` is at the letter after a backslash, and is left at the escape's last. */
static char unescape(char **at)
{
    const char *letter = *at;
    if (*letter != 'u')
        return strchr("tnr", *letter) ? ' ' : strchr("\"\\/'", *letter) ? *letter : '?';
    char digits[sizeof "0000"] = "";
    for (size_t i = 0; i + 1 < sizeof digits && isxdigit((unsigned char)letter[i + 1]); i++)
        digits[i] = *++*at;
    return printable((unsigned)strtoul(digits, NULL, 16));
}

/* `text` follows an opening quote. Returns what follows the closing one, or NULL if there is none.
 */
static char *end_quoted(char *text)
{
    char *to = text;
    for (char *at = text; *at; at++) {
        if (*at == '"') {
            *to = '\0';
            return at + 1;
        }
        if (*at != '\\')
            *to++ = printable((unsigned char)*at);
        else if (*++at)
            *to++ = unescape(&at);
        else
            break;
    }
    return NULL;
}

/* Ends a bare value at one of `ends`, or at the end of the line. Returns what follows, and in `end`
 * the character that it has replaced. */
static char *end_bare(char *text, const char *ends, char *end)
{
    size_t length = strcspn(text, ends);
    for (size_t i = 0; i < length; i++)
        text[i] = printable((unsigned char)text[i]);
    *end = text[length];
    text[length] = '\0';
    return text + length + (*end != '\0');
}

static char *skip_blanks(char *at)
{
    while (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n')
        at++;
    return at;
}

/* KEY=VALUE and KEY="VALUE", to the end of the line. */
static bool read_pairs(char *at, struct log_fields *out)
{
    while (*(at = skip_blanks(at))) {
        const char *key = at;
        size_t length = strcspn(key, "=" BLANKS);
        if (length == 0 || key[length] != '=')
            return false;
        char *value = at + length + 1;
        bool is_quoted = *value == '"';
        if (!(at = is_quoted ? end_quoted(++value) : end_bare(value, BLANKS, &(char){0})))
            return false;
        keep(out, key, length, value);
    }
    return true;
}

/* Past an object or a list, or NULL. */
static char *skip_nested(char *at)
{
    for (size_t depth = 0; at && *at;) {
        char mark = *at++;
        depth += (mark == '{' || mark == '[') - (mark == '}' || mark == ']');
        if (mark == '"')
            at = end_quoted(at);
        else if (depth == 0)
            return at;
    }
    return NULL;
}

/* The members of the object that begins at `at`, but for nested ones. */
static bool read_object(char *at, struct log_fields *out)
{
    for (char end = *at++; end != '}';) {
        char *key = skip_blanks(at);
        if (*key++ != '"' || !(at = end_quoted(key)) || *(at = skip_blanks(at)) != ':')
            return false;
        char *value = skip_blanks(at + 1);
        bool is_nested = *value == '{' || *value == '[';
        end = ' ';
        if (!(at = is_nested       ? skip_nested(value)
                   : *value == '"' ? end_quoted(++value)
                                   : end_bare(value, ",}" BLANKS, &end)))
            return false;
        if (end && strchr(BLANKS, end) && (end = *(at = skip_blanks(at))))
            at++;
        if (end != ',' && end != '}')
            return false;
        if (!is_nested && *key)
            keep(out, key, strlen(key), value);
    }
    return !*skip_blanks(at); /* or else another entry would go unseen */
}

/* Ends the word before `at`, and returns its start. */
static char *take_word_before(const char *line, char *at)
{
    while (at > line && isblank((unsigned char)at[-1]))
        at--;
    *at = '\0';
    while (at > line && !isblank((unsigned char)at[-1]))
        at--;
    return at;
}

/* TIME LEVEL access MESSAGE FIELDS. `scope` is at its third word. */
static enum line_kind read_plain(char *line, char *scope, char *message, struct log_fields *out)
{
    char *fields = strchr(message, '=');
    if (!fields)
        return LINE_BROKEN;
    while (!isblank((unsigned char)fields[-1]))
        fields--;
    bool is_whole = read_pairs(fields, out);
    take_word_before(line, fields);
    char *time = take_word_before(line, take_word_before(line, scope));
    end_bare(time, "", &(char){0});
    end_bare(message, "", &(char){0});
    out->values[KEY_TIME] = time;
    out->values[KEY_MESSAGE] = message;
    return is_whole ? LINE_ACCESS : LINE_BROKEN;
}

/* A peer can choose some of the text in other lines. That is always within a field, so a line
 * counts only if it shows itself before its first quote or equals sign. */
static enum line_kind parse(char *line, bool may_be_wrapped, struct log_fields *out)
{
    for (size_t i = 0; i < KEY_COUNT; i++)
        out->values[i] = "";
    char *head_end = line + strcspn(line, "\"=");
    /* rsyslog writes a tab so. */
    for (char *tab = line; (tab = memmem(tab, (size_t)(head_end - tab), "#011", strlen("#011")));)
        memset(tab, ' ', strlen("#011"));
    for (char *scope = line;
         (scope = memmem(scope, (size_t)(head_end - scope), "access", strlen("access"))); scope++) {
        char *message = skip_blanks(scope + strlen("access"));
        if (scope == line || !isblank((unsigned char)scope[-1]))
            continue;
        if (isblank((unsigned char)message[-1]) &&
            strncmp(message, "connection ", strlen("connection ")) == 0)
            return read_plain(line, scope, message, out);
        if (memmem(message, (size_t)(head_end - message), "src.addr", strlen("src.addr")))
            return LINE_BROKEN;
    }

    char *brace = memrchr(line, '{', (size_t)(head_end - line));
    if (!brace || skip_blanks(brace + 1) != head_end)
        return LINE_OTHER;
    bool is_whole = read_object(brace, out);
    const char *inner =
        out->values[*out->values[KEY_JOURNAL_LINE] ? KEY_JOURNAL_LINE : KEY_DOCKER_LINE];
    if (*inner && may_be_wrapped)
        return parse(line + (inner - line), false, out);
    if (strcmp(out->values[KEY_SCOPE], "access") != 0)
        return LINE_OTHER;
    return is_whole ? LINE_ACCESS : LINE_BROKEN;
}

enum line_kind log_fields_parse(char *line, struct log_fields *out)
{
    return parse(line, true, out);
}
