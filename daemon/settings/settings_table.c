#include "settings/settings_table.h"

#include "base/address.h"
#include "log/log.h"
#include "settings/cpus.h"
#include "settings/duration.h"
#include "json/json_text.h"

#include <ctype.h>
#include <inttypes.h>

#define SECTION(title) {.section = (title)},
#define SETTING(kind_name, field, initial, key_text, variable_name, ...)                           \
    {.kind = SETTING_##kind_name,                                                                  \
     .offset = offsetof(struct settings, field),                                                   \
     .key = (key_text),                                                                            \
     .variable = (variable_name),                                                                  \
     .help = __VA_ARGS__},
const struct setting settings_table[] = {
#include "settings/settings_table.inc"
    {0}};

const struct setting *setting_at(size_t offset)
{
    const struct setting *row = settings_table;
    while (row->section || row->offset != offset)
        row++;
    return row;
}

int64_t setting_most(const struct setting *setting)
{
    if (setting->most > 0)
        return setting->most;
    if (setting->kind == SETTING_WORKERS)
        return CPUS_MOST_WORKERS;
    return setting->kind == SETTING_DURATION ? DURATION_MOST_MS : UINT32_MAX;
}

void setting_describe(const struct setting *setting, struct error *out)
{
    static const char *const fixed[SETTING_DURATION + 1] = {
        [SETTING_TEXT] = "text",
        [SETTING_PATH] = "a path",
        [SETTING_FILTER] = "a filter such as info,access=off",
        [SETTING_LISTENER] = "IP:PORT, localhost:PORT or empty",
        [SETTING_SERVER] = "HOST:PORT, https://HOST:PORT, unix:///PATH or empty",
        [SETTING_SWITCH] = "true or false",
        [SETTING_TRISTATE] = "true, false or auto",
    };
    int64_t most = setting_most(setting);
    if (fixed[setting->kind])
        error_set(out, "%s", fixed[setting->kind]);
    else if (setting->kind == SETTING_CHOICE)
        error_set(out, "%s or %s", setting->choices[0], setting->choices[1]);
    else if (setting->kind == SETTING_NUMBER)
        error_set(out, "a whole number from %" PRId64 " to %" PRId64, setting->least, most);
    else if (setting->kind == SETTING_WORKERS)
        error_set(out, "a count up to %" PRId64 ", 0 for all CPUs, or a share such as 50%%", most);
    else if (setting->most > 0)
        error_set(out, "a duration from %s to %s", duration_text(setting->least).text,
                  duration_text(most).text);
    else if (setting->least > 0)
        error_set(out, "a duration such as 30s, at least %s", duration_text(setting->least).text);
    else
        error_set(out, "a duration such as 30s");
}

bool settings_keep(struct settings *owner, const char **field, const char *text, size_t length,
                   struct error *error)
{
    json_t *copy = json_stringn(text, length);
    if (!copy)
        return error_set(error, "not valid UTF-8");
    if (!owner->storage)
        owner->storage = json_array();
    if (json_array_append_new(owner->storage, copy) != 0)
        return error_set(error, "out of memory");
    *field = json_string_value(copy);
    return true;
}

bool setting_parse_count(const char *text, int64_t *out)
{
    char *end;
    *out = strtoll(text, &end, 10);
    return isdigit((unsigned char)text[text[0] == '+']) && !*end;
}

static bool parse_number(const struct setting *setting, const char *text, uint32_t *out)
{
    int64_t number;
    bool is_count = setting_parse_count(text, &number);
    *out = (uint32_t)number;
    return is_count && number >= setting->least && number <= setting_most(setting);
}

static bool parse_workers(const struct setting *setting, const char *text, uint32_t *out,
                          struct error *error)
{
    char *end;
    double percent = strtod(text, &end);
    if (strcmp(end, "%") == 0)
        return percent > 0 && percent <= 100 && cpus_share(percent, out, error);
    return parse_number(setting, text, out) && (*out > 0 || cpus_share(100, out, error));
}

static bool parse_duration(const struct setting *setting, const char *text, int64_t *out)
{
    return duration_parse(text, false, out) && *out >= setting->least &&
           *out <= setting_most(setting);
}

static bool parse_switch(const struct setting *setting, const char *text, bool *out)
{
    int (*compare)(const char *, const char *) = setting->any_case ? strcasecmp : strcmp;
    bool is_choice = setting->kind == SETTING_CHOICE;
    *out = compare(text, is_choice ? setting->choices[1] : "true") == 0;
    return *out || compare(text, is_choice ? setting->choices[0] : "false") == 0;
}

static bool parse_tristate(const struct setting *setting, const char *text, enum tristate *out)
{
    bool on;
    if (!parse_switch(setting, text, &on)) {
        *out = TRISTATE_AUTO;
        return strcmp(text, "auto") == 0;
    }
    *out = on ? TRISTATE_ON : TRISTATE_OFF;
    return true;
}

static bool is_listener(const char *text)
{
    static const char local[] = "localhost:";
    struct address address;
    return !text[0] || address_parse(text, &address) ||
           (strncmp(text, local, strlen(local)) == 0 &&
            port_parse(text + strlen(local), &address.port));
}

/* Leaves "HOST:PORT" of a URL. Each gRPC call has a path of its own. */
static bool parse_server(const char *text, char *out, size_t size)
{
    static const char scheme[] = "https://";
    out[0] = '\0';
    if (!text[0])
        return true;
    if (strncmp(text, "unix:/", strlen("unix:/")) == 0)
        return (size_t)snprintf(out, size, "%s", text) < size;
    if (strncasecmp(text, scheme, strlen(scheme)) == 0)
        text += strlen(scheme);
    size_t length = strcspn(text, "/@ \t\r\n");
    if (length == 0 || length > size - sizeof ":443" || (text[length] && text[length] != '/'))
        return false;
    bool has_port = memchr(text, ':', length) && text[length - 1] != ']';
    snprintf(out, size, "%.*s%s", (int)length, text, has_port ? "" : ":443");
    char host[256];
    uint16_t port;
    return address_split(out, host, sizeof host, &port) && port != 0;
}

/* Fills in `error` only if it has more to say than what the setting takes. */
static bool parse(const struct setting *setting, const char *text, struct settings *out,
                  struct error *error)
{
    void *field = (char *)out + setting->offset;
    char server[300];
    switch (setting->kind) {
    case SETTING_TEXT:
    case SETTING_PATH:
        break;
    case SETTING_FILTER:
        if (!log_check_filter(text, error))
            return false;
        break;
    case SETTING_LISTENER:
        if (!is_listener(text))
            return false;
        break;
    case SETTING_SERVER:
        if (!parse_server(text, server, sizeof server))
            return false;
        text = server;
        break;
    case SETTING_SWITCH:
    case SETTING_CHOICE:
        return parse_switch(setting, text, field);
    case SETTING_TRISTATE:
        return parse_tristate(setting, text, field);
    case SETTING_NUMBER:
        return parse_number(setting, text, field);
    case SETTING_WORKERS:
        return parse_workers(setting, text, field, error);
    case SETTING_DURATION:
        return parse_duration(setting, text, field);
    }
    return settings_keep(out, field, text, strlen(text), error);
}

bool setting_from_text(const struct setting *setting, const char *text, struct settings *out,
                       struct error *error)
{
    error->text[0] = '\0';
    if (parse(setting, text, out, error))
        return true;
    if (error->text[0])
        return false;
    struct error values;
    setting_describe(setting, &values);
    return error_set(error, "expected %s, not \"%.60s\"", values.text, text);
}

bool setting_from_json(const struct setting *setting, const json_t *value, struct settings *out,
                       struct error *error)
{
    enum setting_kind kind = setting->kind;
    if (json_is_boolean(value) && (kind == SETTING_SWITCH || kind == SETTING_TRISTATE))
        return setting_from_text(setting, json_is_true(value) ? "true" : "false", out, error);
    if (json_is_integer(value) && (kind == SETTING_NUMBER || kind == SETTING_WORKERS)) {
        char digits[24];
        snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        return setting_from_text(setting, digits, out, error);
    }
    if (json_is_string(value) && kind != SETTING_SWITCH && kind != SETTING_NUMBER)
        return setting_from_text(setting, json_string_value(value), out, error);

    struct error values;
    setting_describe(setting, &values);
    const char *hint = kind == SETTING_SWITCH || kind == SETTING_NUMBER ? "without" : "in";
    if (kind == SETTING_TRISTATE || kind == SETTING_WORKERS)
        return error_set(error, "expected %s", values.text);
    return error_set(error, "expected %s, %s quotes", values.text, hint);
}

json_t *setting_to_json(const struct setting *setting, const struct settings *from)
{
    const void *field = (const char *)from + setting->offset;
    switch (setting->kind) {
    case SETTING_TEXT:
    case SETTING_PATH:
    case SETTING_FILTER:
    case SETTING_LISTENER:
    case SETTING_SERVER:
        return json_string(*(const char *const *)field);
    case SETTING_SWITCH:
        return json_boolean(*(const bool *)field);
    case SETTING_CHOICE:
        return json_string(setting->choices[*(const bool *)field]);
    case SETTING_TRISTATE:
        return *(const enum tristate *)field == TRISTATE_AUTO
                   ? json_string("auto")
                   : json_boolean(*(const enum tristate *)field == TRISTATE_ON);
    case SETTING_NUMBER:
    case SETTING_WORKERS:
        return json_integer(*(const uint32_t *)field);
    case SETTING_DURATION:
        return json_string(duration_text(*(const int64_t *)field).text);
    }
    return NULL;
}

void setting_show_default(const struct setting *setting, struct error *out)
{
    json_t *value = setting_to_json(setting, &settings_defaults);
    if (setting->shown_default)
        error_set(out, "%s", setting->shown_default);
    else if (json_is_string(value))
        error_set(out, "%s", json_string_value(value));
    else
        out->text[json_dumpb(value, out->text, sizeof out->text - 1, JSON_ENCODE_ANY)] = '\0';
    json_decref(value);
}

static json_t *redacted(const json_t *headers)
{
    json_t *view = json_object();
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)headers, name, value)
        json_put(&view, name, json_string("[redacted]"));
    return view;
}

json_t *settings_to_json(void)
{
    json_t *view =
        json_pack("{so so sO*}", "xdsHeaders", redacted(settings.xds_headers), "caHeaders",
                  redacted(settings.ca_headers), "proxyMetadata", settings.node_metadata);
    SETTINGS_FOREACH (row) {
        if (row->section)
            continue;
        json_t *value = row->secret ? json_string("[redacted]") : setting_to_json(row, &settings);
        json_put(&view, row->key, value);
    }
    return view;
}
