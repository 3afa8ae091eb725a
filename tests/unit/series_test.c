#include "io/worker.h"
#include "settings/settings.h"
#include "telemetry/counters.h"
#include "telemetry/dns_metrics.h"
#include "telemetry/scrape.h"
#include "telemetry/series.h"
#include "telemetry/traffic.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    EXPIRY_MS = 1000,
    WORKERS = 3,
    FLOWS_PER_TURN = 50,
    TURNS = 400,
};

static struct buffer text;

/* Gives the totals that a flow would add its bytes to. */
static struct byte_counts *open_flow(const struct flow_facts *facts, bool inherited)
{
    struct byte_counts *series = NULL;
    traffic_on_event(&(struct flow_event){inherited ? FLOW_EVENT_INHERITED : FLOW_EVENT_OPENED,
                                          facts, .series_bytes = &series});
    return series;
}

static void close_flow(struct byte_counts *series, enum reason reason)
{
    traffic_on_event(
        &(struct flow_event){FLOW_EVENT_CLOSED, .reason = reason, .series_bytes = &series});
}

static struct byte_counts *open_from(const char *workload_name, bool inbound)
{
    const struct workload *source =
        workload_from_labels(&(struct workload_labels){.workload_name = workload_name});
    struct byte_counts *series =
        open_flow(&(struct flow_facts){.inbound = inbound, .source_workload = source}, false);
    workload_unref(source);
    return series;
}

static void render(struct scrape *copy)
{
    buffer_free(&text);
    buffer_append_text(&text, "");
    struct page page = {.text = &text};
    while (scrape_write_next(copy, &page))
        continue;
    scrape_free(copy);
    assert_false(text.failed);
}

static void scrape(int64_t now_ms)
{
    series_collect_own(now_ms);
    series_expire(now_ms);
    render(scrape_new());
}

/* The value of the one sample of `name` whose line holds `part`; -1 if there is none. */
static long sample(const char *name, const char *part)
{
    long value = -1;
    for (char *line = (char *)text.data; *line; line = strchr(line, '\n') + 1) {
        size_t length = strcspn(line, "\n");
        if (strncmp(line, name, strlen(name)) == 0 && memmem(line, length, part, strlen(part))) {
            assert_int_equal(value, -1);
            value = strtol(memrchr(line, ' ', length), NULL, 10);
        }
    }
    return value;
}

static long opened(const char *part)
{
    return sample("istio_tcp_connections_opened_total", part);
}

static int forget_everything(UNUSED void **state)
{
    scrape(0);
    series_expire(INT64_MAX);
    settings.metrics_max_series = 100;
    settings.metrics_expiry_ms = EXPIRY_MS;
    return series_count() == 0 && labels_drop("", NULL) ? 0 : -1;
}

static void bytes_are_counted_from_the_servers_view_while_they_flow(UNUSED void **state)
{
    struct byte_counts *outbound = open_from("web", false);
    struct byte_counts *inbound = open_from("web", true);
    for (long round = 1; round <= 2; round++) {
        outbound->sent += 10;
        inbound->received += 10;
        inbound->sent += 20;
        scrape(0);
        assert_int_equal(sample("istio_tcp_received", "reporter=\"source\""), 10 * round);
        assert_int_equal(sample("istio_tcp_sent", "reporter=\"source\""), 0);
        assert_int_equal(sample("istio_tcp_received", "reporter=\"destination\""), 10 * round);
        assert_int_equal(sample("istio_tcp_sent", "reporter=\"destination\""), 20 * round);
    }
    close_flow(outbound, REASON_NONE);
    close_flow(inbound, REASON_NONE);
}

static void failures_are_closed_and_failed_under_their_flag(UNUSED void **state)
{
    const enum reason reasons[] = {REASON_NONE, REASON_RESET, REASON_DENIED, REASON_NO_ROUTE,
                                   REASON_TUNNEL_LOST};
    for (size_t i = 0; i < ARRAY_LENGTH(reasons); i++)
        close_flow(open_from("web", false), reasons[i]);
    scrape(0);
    assert_int_equal(opened(""), 5);
    assert_int_equal(sample("istio_tcp_connections_closed", "flags=\"-\""), 2);
    assert_int_equal(sample("istio_tcp_connections_failed", "flags=\"-\""), -1);
    assert_int_equal(sample("istio_tcp_connections_closed", "\"DENY\""), 1);
    assert_int_equal(sample("istio_tcp_connections_failed", "\"DENY\""), 1);
    assert_int_equal(sample("istio_tcp_connections_failed", "\"CONNECT\""), 2);
}

static void an_inherited_connection_is_not_opened_again(UNUSED void **state)
{
    close_flow(open_flow(&(struct flow_facts){0}, true), REASON_NONE);
    scrape(0);
    assert_int_equal(opened(""), 0);
    assert_int_equal(sample("istio_tcp_connections_closed", ""), 1);
}

static void all_that_is_shown_as_unknown_is_one_series(UNUSED void **state)
{
    close_flow(open_from("", false), REASON_NONE);
    close_flow(open_from("unknown", false), REASON_NONE);
    close_flow(open_flow(&(struct flow_facts){0}, false), REASON_NONE);
    scrape(0);
    assert_int_equal(opened("source_workload=\"unknown\""), 3);
}

static void odd_values_stay_text_and_stay_apart(UNUSED void **state)
{
    close_flow(open_from("a\"\\\n\xff", false), REASON_NONE);
    close_flow(open_from("a\"\\%0A%FF", false), REASON_NONE);
    scrape(0);
    assert_int_equal(opened("source_workload=\"a\\\"\\\\%0A%FF\","), 1);
    assert_int_equal(opened("source_workload=\"a\\\"\\\\%250A%25FF\","), 1);
}

static void a_series_expires_only_once_it_has_been_idle(UNUSED void **state)
{
    struct byte_counts *lasting = open_from("lasting", false);
    close_flow(open_from("brief", false), REASON_NONE);
    close_flow(open_from("again", false), REASON_NONE);
    scrape(0);
    scrape(EXPIRY_MS - 1);
    assert_int_equal(opened("brief"), 1);
    close_flow(open_from("again", false), REASON_NONE);
    series_expire(EXPIRY_MS); /* between a worker's count and its collection */
    scrape(EXPIRY_MS);
    assert_int_equal(opened("brief"), -1);
    assert_int_equal(opened("again"), 2);
    scrape(10 * EXPIRY_MS);
    assert_int_equal(opened(""), 1);
    close_flow(lasting, REASON_NONE);
}

static void a_scrape_under_way_outlasts_its_series(UNUSED void **state)
{
    close_flow(open_from("brief", false), REASON_NONE);
    series_collect_own(0);
    struct scrape *slow = scrape_new();
    scrape(EXPIRY_MS);
    assert_int_equal(opened("brief"), -1);
    render(slow);
    assert_int_equal(opened("brief"), 1);
}

static void past_the_cap_only_known_series_grow(UNUSED void **state)
{
    settings.metrics_max_series = 1;
    counters[COUNTER_SERIES_OVERFLOW] = 0;
    for (int round = 0; round < 2; round++) {
        close_flow(open_from("first", false), REASON_NONE);
        struct byte_counts *late = open_from("late", false);
        late->sent += 5;
        close_flow(late, REASON_DENIED);
        scrape(0);
    }
    assert_int_equal(opened(""), 2);
    assert_int_equal(counters[COUNTER_SERIES_OVERFLOW], 2);
    scrape(EXPIRY_MS);
    close_flow(open_from("late", false), REASON_NONE);
    scrape(EXPIRY_MS);
    assert_int_equal(opened("late"), 1);
}

static void dropping_a_label_merges_series(UNUSED void **state)
{
    struct error error;
    assert_false(labels_drop("source_app,source_work", &error));
    assert_non_null(strstr(error.text, "\"source_work\""));
    assert_false(labels_drop("reporter", &error));
    assert_true(labels_drop(" source_workload, destination_zone,", &error));
    close_flow(open_from("one", false), REASON_NONE);
    close_flow(open_from("two", false), REASON_NONE);
    scrape(0);
    assert_int_equal(opened("source_workload_namespace="), 2);
    assert_int_equal(opened("source_workload="), -1);
    assert_int_equal(opened("destination_zone="), -1);
}

static void durations_fill_cumulative_buckets(UNUSED void **state)
{
    const int64_t durations_us[] = {500, 501, 7000000};
    for (size_t i = 0; i < ARRAY_LENGTH(durations_us); i++) {
        struct dns_series *series = dns_metrics_open(NULL, 28, false);
        dns_metrics_forwarded(series, i == 2, durations_us[i]);
        dns_metrics_close(series);
    }
    scrape(0);
    const char *name = "istio_dns_upstream_request_duration_seconds";
    assert_int_equal(sample(name, "le=\"0.0005\""), 1);
    assert_int_equal(sample(name, "le=\"5.0\""), 2);
    assert_int_equal(sample(name, "le=\"+Inf\""), 3);
    assert_int_equal(sample(name, "} 7.001001"), 7);
    assert_int_equal(sample("istio_dns_upstream_failures_total", "type=\"aaaa\""), 1);
}

struct counting {
    struct task task;
    atomic_int turns_left;
};

static void count_some(struct task *task)
{
    for (int i = 0; i < FLOWS_PER_TURN; i++)
        close_flow(open_from("shared", false), REASON_NONE);
    if (--CONTAINER_OF(task, struct counting, task)->turns_left > 0)
        worker_post(worker_self(), task);
}

static void workers_add_up_and_never_go_backwards(UNUSED void **state)
{
    static struct counting countings[WORKERS];
    struct error error;
    settings.metrics_expiry_ms = INT32_MAX;
    assert_true(workers_start(WORKERS, &error));
    for (unsigned i = 0; i < WORKERS; i++) {
        countings[i].task.run = count_some;
        countings[i].turns_left = TURNS;
        worker_post(worker_at(i), &countings[i].task);
    }
    long before = -1;
    for (bool done = false; !done; before = opened("shared")) {
        done = true;
        for (unsigned i = 0; i < WORKERS; i++)
            done &= countings[i].turns_left == 0;
        series_refresh();
        render(scrape_new());
        assert_true(opened("shared") >= before);
    }
    assert_int_equal(before, WORKERS * TURNS * FLOWS_PER_TURN);
}

#define TEST(name) cmocka_unit_test_setup(name, forget_everything)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(bytes_are_counted_from_the_servers_view_while_they_flow),
        TEST(failures_are_closed_and_failed_under_their_flag),
        TEST(an_inherited_connection_is_not_opened_again),
        TEST(all_that_is_shown_as_unknown_is_one_series),
        TEST(odd_values_stay_text_and_stay_apart),
        TEST(a_series_expires_only_once_it_has_been_idle),
        TEST(a_scrape_under_way_outlasts_its_series),
        TEST(past_the_cap_only_known_series_grow),
        TEST(dropping_a_label_merges_series),
        TEST(durations_fill_cumulative_buckets),
        TEST(workers_add_up_and_never_go_backwards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
