#include "base/buffer.h"
#include "json/yaml_tree.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void assert_refused(const char *text, const char *cause)
{
    struct error error;
    assert_null(yaml_tree_parse(text, strlen(text), &error));
    if (!strstr(error.text, cause))
        fail_msg("\"%s\" lacks \"%s\"", error.text, cause);
}

static void documents_become_json(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"", "null"},
        {"# only a comment\n", "null"},
        {"\xef\xbb\xbf---\r\na: b\r\n", "{\"a\":\"b\"}"},
        {"[1, -2, '3', 1.10, 007, 10.0.0.1, 99999999999999999999]",
         "[1,-2,\"3\",\"1.10\",\"007\",\"10.0.0.1\",\"99999999999999999999\"]"},
        {"[true, False, no, 'true', ~, '', !!str 1]",
         "[true,false,\"no\",\"true\",null,\"\",\"1\"]"},
        {"{80: 5432, empty: }", "{\"80\":5432,\"empty\":null}"},
        {"[!Exact 1, !Presence [], {Prefix: a}]",
         "[{\"Exact\":\"1\"},{\"Presence\":[]},{\"Prefix\":\"a\"}]"},
        {"[&a {b: &c 1}, *a, *c]", "[{\"b\":1},{\"b\":1},1]"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct error error;
        json_t *tree = yaml_tree_parse(cases[i][0], strlen(cases[i][0]), &error);
        if (!tree)
            fail_msg("%s: %s", cases[i][0], error.text);
        char *text = json_dumps(tree, JSON_COMPACT | JSON_ENCODE_ANY);
        assert_string_equal(text, cases[i][1]);
        free(text);
        json_decref(tree);
    }
}

static void faults_have_a_place_and_a_cause(void **state UNUSED)
{
    assert_refused("a: 1\nb: 2\na: 3", "line 3, column 1: duplicate key \"a\"");
    assert_refused("a: [1\nb: 2", "line 2");
    assert_refused("a:\n\t- 1", "line 2, column 1");
    assert_refused("a: 1\n---\nb: 2", "line 2, column 1: more than one document");
    assert_refused("[1]: 2", "a key must be text");
    assert_refused("a: \"b\\0c\"", "text holds a NUL");
    assert_refused("a: \xff", "byte 3: invalid leading UTF-8");
    assert_refused("a: &a [*a]", "an alias with no anchor");
}

static void nesting_is_bounded(void **state UNUSED)
{
    char text[100000] = "";
    memset(text, '[', sizeof text - 1);
    assert_refused(text, "column 34: nested more than 32 deep");
}

static void aliases_cannot_multiply_without_end(void **state UNUSED)
{
    struct buffer text = {0};
    buffer_printf(&text, "- &a0 x\n");
    for (int i = 0; i < 64; i++)
        buffer_printf(&text, "- &a%d [*a%d, *a%d]\n", i + 1, i, i);
    assert_refused((const char *)text.data, "aliases add more than a million values");
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(documents_become_json),
        cmocka_unit_test(faults_have_a_place_and_a_cause),
        cmocka_unit_test(nesting_is_bounded),
        cmocka_unit_test(aliases_cannot_multiply_without_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
