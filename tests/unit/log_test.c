#include "base/dice.h"
#include "log/log_line.h"

#include <jansson.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define SOME_TIME_US INT64_C(1700000000000042)

static struct error error;

static const char *line_of(const char *message, const struct log_field *fields, size_t count,
                           bool json)
{
    static char line[LOG_LINE_SIZE + 1];
    struct log_entry entry = {LOG_INFO, LOG_ACCESS, SOME_TIME_US, message, fields, count};
    size_t length = log_line_format(line, &entry, json);
    assert_in_range(length, 1, LOG_LINE_SIZE);
    line[length] = '\0';
    return line;
}

static void lines_have_ztunnels_two_forms(void **state UNUSED)
{
    const struct log_field fields[] = {LOG_BARE("src.addr", "10.0.0.1:80"), LOG_TEXT("gone", NULL),
                                       LOG_TEXT("name", "a \"b\""), LOG_NUMBER("n", UINT64_MAX)};
    assert_string_equal(line_of("done", fields, 4, false),
                        "2023-11-14T22:13:20.000042Z\tinfo\taccess\tdone\tsrc.addr=10.0.0.1:80 "
                        "name=\"a \\\"b\\\"\" n=18446744073709551615\n");
    assert_string_equal(line_of("done", fields, 4, true),
                        "{\"level\":\"info\",\"time\":\"2023-11-14T22:13:20.000042Z\","
                        "\"scope\":\"access\",\"message\":\"done\",\"src.addr\":\"10.0.0.1:80\","
                        "\"name\":\"a \\\"b\\\"\",\"n\":18446744073709551615}\n");
}

static void odd_text_is_escaped(void **state UNUSED)
{
    static const char odd[] = "a\n\t\x1b\xc3\xa9\xf0\x9f\x98\x80\xc3(\xff\xe2\x82";
    static const char escaped[] =
        "a\\n\\t\\u001B\\u00E9\\uD83D\\uDE00\\uFFFD(\\uFFFD\\uFFFD\\uFFFD";
    assert_non_null(strstr(line_of(odd, NULL, 0, false), escaped));
    assert_non_null(strstr(line_of("", &LOG_TEXT("key", odd), 1, true), escaped));
}

static void any_bytes_give_one_sound_line(void **state UNUSED)
{
    static char texts[8][2 * LOG_MOST_VALUE];
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        struct log_field fields[ARRAY_LENGTH(texts)];
        for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
            size_t length = dice_next(&seed) % (sizeof texts[i] >> round % 8);
            for (size_t at = 0; at < length; at++)
                texts[i][at] = (char)(1 + dice_next(&seed) % 255);
            texts[i][length] = '\0';
            fields[i] = (struct log_field){"key", dice_next(&seed) % 3, texts[i], INT64_MAX};
        }
        for (int json = 0; json <= 1; json++) {
            const char *line = line_of(texts[0], fields, ARRAY_LENGTH(fields), json);
            unsigned tabs = 0;
            const char *at = line;
            for (; (*at >= ' ' && *at <= '~') || *at == '\t'; at++)
                tabs += *at == '\t';
            assert_string_equal(at, "\n");
            assert_int_equal(tabs, json ? 0 : 4);
            json_t *parsed = json_loads(line, 0, NULL);
            assert_int_equal(parsed != NULL, json);
            json_decref(parsed);
        }
    }
}

static void assert_filter(const char *wanted)
{
    char filter[256];
    log_get_filter(filter, sizeof filter);
    assert_string_equal(filter, wanted);
}

static void the_closest_directive_decides(void **state UNUSED)
{
    assert_true(log_replace_filter("ztunnel::proxy::pool=trace,ztunnel::proxy=DEBUG, ztunnel=warn,"
                                   "info,xds=off,hickory_server::server=off",
                                   &error));
    assert_int_equal(log_levels[LOG_TUNNEL], LOG_TRACE);
    assert_int_equal(log_levels[LOG_PROXY], LOG_DEBUG);
    assert_int_equal(log_levels[LOG_DNS], LOG_WARN);
    assert_int_equal(log_levels[LOG_ACCESS], LOG_INFO);
    assert_int_equal(log_levels[LOG_XDS], LOG_OFF);
    assert_true(log_set_filter("ztunnel::xds=debug", false, &error));
    assert_int_equal(log_levels[LOG_XDS], LOG_DEBUG);

    assert_true(log_replace_filter("2,access=4,[outbound]=debug,xds=,dns[{a}]=5,\xff\n=0", &error));
    assert_filter("warn,access=debug,[outbound]=debug,xds=error,dns[{a}]=trace,?\?=off");
    assert_int_equal(log_levels[LOG_PROXY], LOG_WARN);
    assert_int_equal(log_levels[LOG_DNS], LOG_WARN);

    assert_true(log_replace_filter("frame", &error));
    assert_int_equal(log_levels[LOG_FRAME], LOG_TRACE);
    assert_int_equal(log_levels[LOG_APP], LOG_OFF);
    assert_true(log_replace_filter("", &error));
    assert_filter("info");
}

static void filters_merge_and_reset(void **state UNUSED)
{
    assert_true(log_replace_filter("warn", &error));
    for (int i = 0; i < 100; i++)
        assert_true(log_set_filter("access=off,debug", false, &error));
    assert_filter("access=off,debug");
    assert_true(log_set_filter("dns=trace", true, &error));
    assert_filter("warn,dns=trace");

    static const char *const wrong[] = {"loud", "info,access=loud", "access= off", "a=b=c", "6"};
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        assert_false(log_set_filter(wrong[i], true, &error));
    assert_filter("warn,dns=trace");

    int added = 0;
    for (bool fits = true; fits; added += fits) {
        char directive[32];
        snprintf(directive, sizeof directive, "target%d=off", added);
        fits = log_set_filter(directive, false, &error);
    }
    assert_int_equal(added, 30);
}

static void a_ration_returns_with_the_next_period(void **state UNUSED)
{
    assert_true(log_replace_filter("off", &error));
    struct log_ration ration = {0};
    int allowed = 0;
    for (int ms = 0; ms < 1000; ms++)
        allowed += log_ration_allows(&ration, LOG_PROXY, 5000 + ms);
    assert_int_equal(allowed, 20);
    assert_int_equal(ration.suppressed, 980);
    assert_true(log_ration_allows(&ration, LOG_PROXY, 6000));
}

enum {
    FLOOD_LINES = 200000
};

/* Logs far more than the queue holds while nobody reads, then lets the parent begin. */
static void flood(int output, int finished)
{
    dup2(output, STDOUT_FILENO);
    if (!log_start("info", true, &error))
        _exit(1);
    for (int i = 0; i < FLOOD_LINES; i++)
        LOG_FIELDS(LOG_INFO, LOG_APP, "line", LOG_NUMBER("number", i));
    close(finished);
    pause();
}

static void every_line_is_written_in_order_or_counted_as_dropped(void **state UNUSED)
{
    int output[2];
    int finished[2];
    assert_int_equal(pipe(output) | pipe(finished), 0);
    fflush(stdout);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        alarm(60);
        flood(output[1], finished[1]);
    }
    close(output[1]);
    close(finished[1]);
    char line[256];
    assert_int_equal(read(finished[0], line, 1), 0);

    FILE *log = fdopen(output[0], "r");
    long written = 0;
    long dropped = 0;
    long last = -1;
    while (written + dropped < FLOOD_LINES && fgets(line, sizeof line, log)) {
        const char *field = strrchr(line, ',');
        long number = strtol(strrchr(line, ':') + 1, NULL, 10);
        if (strstr(field, "\"count\":")) {
            dropped += number;
        } else if (strstr(field, "\"number\":") && number > last) {
            written++;
            last = number;
        }
    }
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    fclose(log);
    close(finished[0]);
    assert_int_equal(written + dropped, FLOOD_LINES);
    assert_in_range(written, 10000, FLOOD_LINES / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_have_ztunnels_two_forms),
        cmocka_unit_test(odd_text_is_escaped),
        cmocka_unit_test(any_bytes_give_one_sound_line),
        cmocka_unit_test(the_closest_directive_decides),
        cmocka_unit_test(filters_merge_and_reset),
        cmocka_unit_test(a_ration_returns_with_the_next_period),
        cmocka_unit_test(every_line_is_written_in_order_or_counted_as_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
