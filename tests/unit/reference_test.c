/* Holds the JSON Schema and the reference page in step with the table of settings.
 * `make reference` sets REWRITE_REFERENCE, and this then writes them. */
#include "base/file.h"
#include "settings/settings_load.h"
#include "settings/settings_table.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

/* What lies between the first `begin` and the next `end` of the file must be `wanted`. */
static void hold_in_step(const char *path, const char *begin, const char *end,
                         struct buffer *wanted)
{
    struct error error;
    struct buffer file = {0};
    if (!file_read(path, MIB, &file, &error))
        fail_msg("%s", error.text);
    const char *text = (const char *)file.data;
    assert_non_null(strstr(text, begin));
    const char *from = strstr(text, begin) + strlen(begin);
    const char *to = strstr(from, end);
    assert_non_null(to);
    assert_false(wanted->failed);

    bool same =
        (size_t)(to - from) == wanted->length && memcmp(from, wanted->data, wanted->length) == 0;
    if (!same && getenv("REWRITE_REFERENCE")) {
        FILE *out = fopen(path, "w");
        assert_non_null(out);
        fprintf(out, "%.*s%s%s", (int)(from - text), text, (const char *)wanted->data, to);
        same = fclose(out) == 0;
    }
    buffer_free(&file);
    buffer_free(wanted);
    if (!same)
        fail_msg("%s differs from the table of settings: run `make reference`", path);
}

static json_t *schema_of(const struct setting *row)
{
    json_int_t least = row->least;
    json_int_t most = setting_most(row);
    switch (row->kind) {
    case SETTING_TEXT:
    case SETTING_PATH:
    case SETTING_FILTER:
    case SETTING_SERVER:
        return json_pack("{ss}", "type", "string");
    case SETTING_LISTENER:
        return json_pack("{ss}", "$ref", "#/$defs/listener");
    case SETTING_DURATION:
        return json_pack("{ss}", "$ref", "#/$defs/duration");
    case SETTING_SWITCH:
        return json_pack("{ss}", "type", "boolean");
    case SETTING_CHOICE:
        return json_pack("{s[ss]}", "enum", row->choices[0], row->choices[1]);
    case SETTING_TRISTATE:
        return json_pack("{s[bbs]}", "enum", true, false, "auto");
    case SETTING_NUMBER:
        return json_pack("{ss sI sI}", "type", "integer", "minimum", least, "maximum", most);
    case SETTING_WORKERS:
        return json_pack("{s[ss] sI sI ss}", "type", "integer", "string", "minimum", least,
                         "maximum", most, "pattern", "^[0-9.]+%?$");
    }
    return NULL;
}

static void schema_follows_the_table(void **state UNUSED)
{
    struct buffer wanted = {0};
    SETTINGS_FOREACH (row) {
        if (row->section || row->istio_only)
            continue;
        json_t *schema = schema_of(row);
        if (!row->shown_default && !row->off_with_file)
            json_object_set_new(schema, "default", setting_to_json(row, &settings_defaults));
        json_object_set_new(schema, "description", json_string(row->help));
        char *text = json_dumps(schema, 0);
        buffer_printf(&wanted, "%s\n        \"%s\": %s", wanted.length ? "," : "", row->key, text);
        free(text);
        json_decref(schema);
    }
    hold_in_step("config/schema.json", "\"title\": \"Settings\",\n      \"properties\": {",
                 "\n      }", &wanted);
}

static void write_row(const struct setting *row, struct buffer *out)
{
    struct error initial;
    struct error values;
    setting_show_default(row, &initial);
    setting_describe(row, &values);
    const char *quote = row->shown_default || !initial.text[0] ? "" : "`";
    if (!row->istio_only)
        buffer_printf(out, "| `%s` ", row->key);
    buffer_printf(out, "| `%s` | %s%s%s%s | %s", row->variable, quote, initial.text, quote,
                  row->off_with_file ? "; off with a file" : "", row->help);
    /* The default already shows the form of the other kinds. */
    if (row->least > 1 || row->most > 0 || row->kind == SETTING_CHOICE ||
        row->kind == SETTING_TRISTATE || row->kind == SETTING_WORKERS)
        buffer_printf(out, " (%s)", values.text);
    buffer_printf(out, "%s |\n", row->lenient ? " †" : "");
}

static void page_follows_the_table(void **state UNUSED)
{
    struct buffer wanted = {0};
    SETTINGS_FOREACH (row) {
        if (!row->section)
            write_row(row, &wanted);
        else if (row[1].needs_key)
            buffer_printf(&wanted,
                          "\n### %s\n\nWith a file only the keys count, and not the variables.\n\n"
                          "| Key | Variable | Default | Meaning |\n|---|---|---|---|\n",
                          row->section);
        else if (row[1].istio_only)
            buffer_printf(&wanted,
                          "\n### %s\n\nThese have no effect with a file.\n\n"
                          "| Variable | Default | Meaning |\n|---|---|---|\n",
                          row->section);
        else
            buffer_printf(&wanted,
                          "\n### %s\n\n| Key | Variable | Default | Meaning |\n|---|---|---|---|\n",
                          row->section);
    }
    buffer_printf(&wanted, "\n### Other variables\n\n| Variable | Meaning |\n|---|---|\n");
    for (const struct other_variable *other = settings_other_variables; other->name; other++)
        buffer_printf(&wanted, "| `%s` | %s |\n", other->name, other->help);
    hold_in_step("docs/configuration.md", "`make reference` -->\n", "\n<!-- End", &wanted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schema_follows_the_table),
        cmocka_unit_test(page_follows_the_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
