#include "settings/cpus.h"
#include "settings/duration.h"
#include "settings/settings_load.h"
#include "settings/settings_table.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define VARIABLES(...) ((const char *const[]){__VA_ARGS__, NULL})

static struct error error;

static void set_variables(const char *const *variables)
{
    settings_free(&settings);
    environ = (char **)variables;
}

static bool load(const char *const *variables)
{
    char **before = environ;
    set_variables(variables);
    bool loaded = settings_load_environment(&settings, &error);
    environ = before;
    return loaded;
}

static bool load_file(const char *text, const char *const *variables)
{
    char **before = environ;
    set_variables(variables);
    json_t *tree = json_loads(text, 0, NULL);
    assert_non_null(tree);
    struct json_reader reader;
    struct json_node root = json_reader_begin(&reader, tree, &error);
    settings_read_file(&root, "/etc/hboned/config.json", &settings);
    json_decref(tree);
    bool loaded = json_reader_end(&reader) && settings_override(&settings, &error);
    environ = before;
    return loaded;
}

static void assert_complaint(const char *wanted)
{
    if (!strstr(error.text, wanted))
        fail_msg("\"%s\" lacks \"%s\"", error.text, wanted);
}

static void rows_have_distinct_names_and_take_their_own_defaults(void **state UNUSED)
{
    SETTINGS_FOREACH (row) {
        if (row->section)
            continue;
        for (const struct setting *other = settings_table; other < row; other++) {
            assert_string_not_equal(row->key, other->key ?: "");
            assert_string_not_equal(row->variable, other->variable ?: "");
        }
        struct settings copy = {0};
        json_t *initial = setting_to_json(row, &settings_defaults);
        if (!setting_from_json(row, initial, &copy, &error))
            fail_msg("%s: %s", row->key, error.text);
        json_t *again = setting_to_json(row, &copy);
        assert_true(json_equal(initial, again));
        json_decref(initial);
        json_decref(again);
        settings_free(&copy);
    }
}

static void durations_are_read_and_written(void **state UNUSED)
{
    static const struct {
        const char *text;
        int64_t ms;
        const char *written;
    } cases[] = {
        {"30s", 30000, "30s"},     {"1m30s", 90000, "90s"},           {"1.5h", 5400000, "90m"},
        {"0s", 0, "0s"},           {"1d", 86400000, "24h"},           {"2500us", 3, "3ms"},
        {"0.1s", 100, "100ms"},    {"1w", 604800000, "168h"},         {"1day", 86400000, "24h"},
        {"3MIN", 180000, "3m"},    {" 1 m 30 sec\r\n", 90000, "90s"}, {"1h + 1hour", 7200000, "2h"},
        {"1m*10s", 600000, "10m"}, {"1mon", 2592000000, "720h"},      {"2000µs", 2, "2ms"},
    };
    int64_t ms;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_true(duration_parse(cases[i].text, false, &ms));
        assert_int_equal(ms, cases[i].ms);
        assert_string_equal(duration_text(ms).text, cases[i].written);
    }
    static const char *const wrong[] = {"",     " ",    "s",    "-1s",     "1e3s",
                                        "0x1s", "infs", "1..s", "1s x",    "1,5s",
                                        "1 30", "1s+",  "+1s",  "1s+2s*3", "1s*2s 3s"};
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        assert_false(duration_parse(wrong[i], true, &ms));
    static const char *const bare[] = {"90", "1m30", "60 + 30", "30s*3", "2*3*15"};
    for (size_t i = 0; i < ARRAY_LENGTH(bare); i++) {
        assert_false(duration_parse(bare[i], false, &ms));
        assert_true(duration_parse(bare[i], true, &ms));
        assert_int_equal(ms, 90000);
    }
    assert_true(duration_parse("99999999999999999999y", false, &ms));
    assert_int_equal(ms, DURATION_MOST_MS + 1);
}

static void an_empty_environment_gives_ztunnels_defaults(void **state UNUSED)
{
    assert_true(load(VARIABLES("UNRELATED=1")));
    assert_string_equal(settings.xds_address, "localhost:15012");
    assert_string_equal(settings.auth_token, "");
    assert_string_equal(settings.stats_address, "[::]:15020");
    assert_string_equal(settings.istio_version, "unknown");
    assert_int_equal(settings.packet_mark, 1337);
    assert_int_equal(settings.drain_deadline_ms, 5000);
    assert_in_range(settings.workers, 2, CPUS_MOST_WORKERS);
    assert_true(settings.dns_enabled);

    assert_true(load(VARIABLES("KUBERNETES_SERVICE_HOST=10.0.0.1", "IPV6_ENABLED=false")));
    assert_string_equal(settings.ca_address, "istiod.istio-system.svc:15012");
    assert_string_equal(settings.stats_address, "0.0.0.0:15020");
    assert_string_equal(settings.admin_address, "localhost:15000");
}

static void a_wrong_variable_is_named_with_its_values(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"IPV6_ENABLED=yes", "IPV6_ENABLED: expected true or false, not \"yes\""},
        {"IPV6_ENABLED=True", "IPV6_ENABLED: expected true or false"},
        {"PROXY_MODE=both", "PROXY_MODE: expected shared or dedicated"},
        {"PROXY_MODE=dedicated", "PROXY_WORKLOAD_INFO"},
        {"PACKET_MARK=4294967296", "PACKET_MARK: expected a whole number from 0 to 4294967295"},
        {"PACKET_MARK=-0", "PACKET_MARK"},
        {"HTTP2_FRAME_SIZE=1Mi", "from 16384 to 16777215"},
        {"KEEPALIVE_TIME=-1s", "KEEPALIVE_TIME: expected a duration from 1s to 32767s"},
        {"HBONED_DNS_TIMEOUT=2m", "HBONED_DNS_TIMEOUT: expected a duration from 10ms to 1m"},
        {"SECRET_TTL=soon", "SECRET_TTL: expected a duration"},
        {"XDS_ADDRESS=http://istiod:15010", "XDS_ADDRESS: expected HOST:PORT, https://"},
        {"ISTIO_META_DNS_PROXY_ADDR=15053", "ISTIO_META_DNS_PROXY_ADDR: expected IP:PORT"},
        {"RUST_LOG=dns=loud", "RUST_LOG: \"dns=loud\" is not LEVEL or TARGET=LEVEL"},
        {"ZTUNNEL_WORKER_THREADS=101%", "ZTUNNEL_WORKER_THREADS: expected a count"},
        {"ZTUNNEL_RESOURCE_CPU_LIMIT=1Gi", "ZTUNNEL_RESOURCE_CPU_LIMIT: \"1Gi\" is not a CPU"},
        {"TERMINATION_GRACE_PERIOD_SECONDS=30s", "expected whole seconds"},
        {"XDS_ON_DEMAND=true", "needs ISTIO_META_DNS_CAPTURE=false"},
        {"FAKE_CA=true", "FAKE_CA: expected false"},
        {"NODE_NAME=\xff", "NODE_NAME: not valid UTF-8"},
        {"XDS_HEADER_a b=1", "XDS_HEADER_a b: expected a header name"},
        {"CA_HEADER_a=1\r\nb: 2", "CA_HEADER_a: expected a header name"},
        {"PROXY_CONFIG=statsPort: 65536", "PROXY_CONFIG: statsPort: 65536 is not between"},
        {"PROXY_CONFIG=[", "PROXY_CONFIG: line 2"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_false(load(VARIABLES(cases[i][0])));
        assert_complaint(cases[i][1]);
    }
    assert_false(load(VARIABLES("ZTUNNEL_WORKER_THREADS=0", "ZTUNNEL_CPU_LIMIT=many")));
    assert_complaint("ZTUNNEL_CPU_LIMIT");
    assert_false(load(VARIABLES("LOCAL_XDS={}", "LOCAL_XDS_PATH=x")));
    assert_complaint("only one of");
    assert_false(load(VARIABLES("ENABLE_PROXY=false", "ISTIO_META_DNS_CAPTURE=FALSE")));
    assert_complaint("nothing to serve");
}

static void what_ztunnel_starts_with_is_read_or_replaced_with_a_warning(void **state UNUSED)
{
    static const struct {
        const char *variable;
        const char *value; /* as JSON */
        bool warns;
    } cases[] = {
        {"ISTIO_META_DNS_CAPTURE=False", "false", false},
        {"ISTIO_META_DNS_CAPTURE=", "false", false},
        {"ISTIO_META_DNS_CAPTURE=0", "false", true},
        {"ISTIO_META_DNS_CAPTURE=1", "true", true},
        {"ISTIO_META_DNS_CAPTURE=ture", "false", true},
        {"TLS12_ENABLED=True", "true", true},
        {"TLS12_ENABLED=true\r", "true", true},
        {"TLS12_ENABLED=Off", "false", true},
        {"TLS12_ENABLED=\xff", "false", true},
        {"AUTHZ_POLICY_INFO_LOGGING=yes", "true", true},
        {"LOG_FORMAT=JSON", "\"json\"", true},
        {"LOG_FORMAT=text", "\"plain\"", true},
        {"RUST_LOG=verbose", "\"info\"", true},
        {"RUST_LOG=warn,hyper, dns", "\"warn,dns\"", true},
        {"POOL_MAX_STREAMS_PER_CONNECTION=+7", "7", false},
        {"POOL_MAX_STREAMS_PER_CONNECTION=0", "1", true},
        {"POOL_UNUSED_RELEASE_TIMEOUT=100y", "\"87600h\"", true},
        {"HTTP2_FRAME_SIZE=0", "1048576", true},
        {"HTTP2_CONNECTION_WINDOW_SIZE=4294967295", "2147483647", true},
        {"KEEPALIVE_RETRIES=0", "9", true},
        {"KEEPALIVE_RETRIES=128", "127", true},
        {"KEEPALIVE_TIME=0", "\"3m\"", true},
        {"KEEPALIVE_INTERVAL=1day", "\"32767s\"", true},
        {"SECRET_TTL=0", "\"24h\"", true},
        {"ZTUNNEL_WORKER_THREADS=257", "256", true},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        if (!load(VARIABLES(cases[i].variable)))
            fail_msg("%s", error.text);
        const struct setting *row = settings_table;
        while (row->section ||
               strncmp(cases[i].variable, row->variable, strlen(row->variable)) != 0)
            row++;
        json_t *value = setting_to_json(row, &settings);
        char *text = json_dumps(value, JSON_ENCODE_ANY);
        assert_string_equal(text, cases[i].value);
        assert_int_equal(json_object_get(settings.warnings, row->variable) != NULL, cases[i].warns);
        free(text);
        json_decref(value);
    }

    assert_true(load(VARIABLES("ISTIO_METAJSON_A={", "ISTIO_METAJSON_B=1", "XDS_HEADER_a+b=é\tc")));
    assert_null(json_object_get(settings.node_metadata, "A"));
    assert_non_null(json_object_get(settings.node_metadata, "B"));
    assert_non_null(json_object_get(settings.warnings, "ISTIO_METAJSON_A"));
    assert_true(load(VARIABLES("PROXY_CONFIG={discoveryAddress: 'unix:///a', concurrency: null}",
                               "XDS_ADDRESS=a:1")));
}

static void server_addresses_lose_their_scheme(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"XDS_ADDRESS=https://istiod:15012/", "istiod:15012"},
        {"XDS_ADDRESS=https://istiod:1/path", "istiod:1"},
        {"XDS_ADDRESS=istiod", "istiod:443"},
        {"XDS_ADDRESS=https://[::1]", "[::1]:443"},
        {"XDS_ADDRESS=[::1]:1", "[::1]:1"},
        {"XDS_ADDRESS=", ""},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_true(load(VARIABLES(cases[i][0])));
        assert_string_equal(settings.xds_address, cases[i][1]);
    }
}

static void workers_follow_ztunnels_rules(void **state UNUSED)
{
    static const struct {
        const char *variables[4];
        uint32_t workers;
    } cases[] = {
        {{"ZTUNNEL_CPU_LIMIT=4"}, 2},
        {{"ZTUNNEL_CPU_LIMIT=17"}, 5},
        {{"ZTUNNEL_CPU_LIMIT=4", "ZTUNNEL_RESOURCE_CPU_REQUEST=2500m"}, 3},
        {{"ZTUNNEL_RESOURCE_CPU_LIMIT=500m"}, 1},
        {{"ZTUNNEL_RESOURCE_CPU_LIMIT=6", "ZTUNNEL_CPU_LIMIT=64"}, 6},
        {{"ZTUNNEL_RESOURCE_CPU_LIMIT=1000"}, 256},
        {{"ZTUNNEL_RESOURCE_CPU_LIMIT=6", "PROXY_CONFIG=concurrency: 3"}, 3},
        {{"ZTUNNEL_CPU_LIMIT=7", "PROXY_CONFIG=concurrency: 0"}, 7},
        {{"PROXY_CONFIG=concurrency: 300"}, 256},
        {{"ZTUNNEL_RESOURCE_CPU_LIMIT=3", "ZTUNNEL_CPU_LIMIT=unread"}, 3},
        {{"ZTUNNEL_CPU_LIMIT=12", "ZTUNNEL_RESOURCE_CPU_REQUEST=0"}, 3},
        {{"ZTUNNEL_WORKER_THREADS=5", "PROXY_CONFIG=concurrency: 3"}, 5},
        {{"ZTUNNEL_WORKER_THREADS=0", "ZTUNNEL_CPU_LIMIT=9"}, 9},
        {{"ZTUNNEL_WORKER_THREADS=50%", "ZTUNNEL_CPU_LIMIT=9"}, 5},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_true(load(cases[i].variables));
        assert_int_equal(settings.workers, cases[i].workers);
    }
}

static void the_drain_ends_short_of_the_grace_period(void **state UNUSED)
{
    static const struct {
        const char *variables[3];
        int64_t deadline_ms;
    } cases[] = {
        {{"TERMINATION_GRACE_PERIOD_SECONDS=30"}, 25000},
        {{"TERMINATION_GRACE_PERIOD_SECONDS=11"}, 6000},
        {{"TERMINATION_GRACE_PERIOD_SECONDS=10"}, 9000},
        {{"TERMINATION_GRACE_PERIOD_SECONDS=0"}, 1000},
        {{"TERMINATION_GRACE_PERIOD_SECONDS=30", "CONNECTION_TERMINATION_DEADLINE=2s"}, 2000},
        {{"CONNECTION_TERMINATION_DEADLINE=7"}, 7000},
        {{"TERMINATION_GRACE_PERIOD_SECONDS=unread", "CONNECTION_TERMINATION_DEADLINE=2s"}, 2000},
        {{"TERMINATION_GRACE_PERIOD_SECONDS=+99999999999999999999"}, DURATION_MOST_MS - 5000},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_true(load(cases[i].variables));
        assert_int_equal(settings.drain_deadline_ms, cases[i].deadline_ms);
    }
}

static void variables_win_over_the_proxy_config(void **state UNUSED)
{
    static const char config[] =
        "PROXY_CONFIG={discoveryAddress: 'pc:1', proxyAdminPort: 1, statsPort: 2, unread: [1], "
        "proxyMetadata: {ISTIO_META_DNS_CAPTURE: false, A: kept, ISTIO_META_B: lost}}";
    assert_true(load(VARIABLES(config, "ISTIO_META_B=won", "ISTIO_METAJSON_C=[1]",
                               "ISTIO_META_ISTIO_VERSION=1.2")));
    assert_string_equal(settings.xds_address, "pc:1");
    assert_string_equal(settings.ca_address, "localhost:15012");
    assert_string_equal(settings.admin_address, "localhost:1");
    assert_string_equal(settings.stats_address, "[::]:2");
    assert_string_equal(settings.istio_version, "1.2");
    assert_false(settings.dns_enabled);
    json_t *wanted = json_pack("{ss ss ss s[i] ss}", "DNS_CAPTURE", "false", "A", "kept", "B",
                               "won", "C", 1, "ISTIO_VERSION", "1.2");
    assert_true(json_equal(settings.node_metadata, wanted));
    json_decref(wanted);

    assert_true(load(VARIABLES(config, "XDS_ADDRESS=env:1", "ISTIO_META_DNS_CAPTURE=True",
                               "ISTIO_META_CLUSTER_ID=meta", "CLUSTER_ID=plain")));
    assert_string_equal(settings.xds_address, "env:1");
    assert_string_equal(settings.cluster_id, "meta");
    assert_true(settings.dns_enabled);
}

static void a_dedicated_proxy_has_one_workload_and_no_mark(void **state UNUSED)
{
    assert_true(load(VARIABLES("PROXY_MODE=dedicated", "PROXY_WORKLOAD_INFO=shop/cart-0/cart")));
    assert_string_equal(settings.workload_namespace, "shop");
    assert_string_equal(settings.workload_name, "cart-0");
    assert_string_equal(settings.workload_service_account, "cart");
    assert_int_equal(settings.packet_mark, 0);
    assert_true(
        load(VARIABLES("PROXY_MODE=dedicated", "PROXY_WORKLOAD_INFO=a/b/c", "PACKET_MARK=7")));
    assert_int_equal(settings.packet_mark, 7);
    assert_false(load(VARIABLES("PROXY_MODE=dedicated", "PROXY_WORKLOAD_INFO=a/b")));
    assert_false(load(VARIABLES("PROXY_MODE=dedicated", "PROXY_WORKLOAD_INFO=a/b/c/d")));
}

static void the_dump_holds_no_secret(void **state UNUSED)
{
    assert_true(load(VARIABLES("AUTH_TOKEN=hush", "XDS_HEADER_X-Key=hush", "CA_HEADER_k=hush")));
    assert_string_equal(json_string_value(json_object_get(settings.xds_headers, "x-key")), "hush");
    json_t *view = settings_to_json();
    char *text = json_dumps(view, 0);
    assert_null(strstr(text, "hush"));
    assert_non_null(strstr(text, "\"x-key\": \"[redacted]\""));
    assert_non_null(strstr(text, "\"poolIdleTimeout\": \"5m\""));
    free(text);
    json_decref(view);
}

static void a_file_starts_quiet_and_yields_to_variables(void **state UNUSED)
{
    assert_true(load_file("{\"workers\": 3, \"nodeName\": \"file\", \"crlPath\": \"crl.pem\", "
                          "\"statsAddress\": \"[::1]:9\", \"originalSource\": false}",
                          VARIABLES("NODE_NAME=variable", "PROXY_MODE=dedicated")));
    assert_int_equal(settings.workers, 3);
    assert_string_equal(settings.node_name, "variable");
    assert_string_equal(settings.crl_path, "/etc/hboned/crl.pem");
    assert_string_equal(settings.stats_address, "[::1]:9");
    assert_string_equal(settings.admin_address, "");
    assert_string_equal(settings.readiness_address, "");
    assert_int_equal(settings.original_source, TRISTATE_OFF);
    assert_false(settings.dns_enabled);
    assert_false(settings.dedicated);
}

static void a_wrong_value_in_a_file_is_named(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"{\"worker\": 1}", "unknown key \"worker\"; did you mean \"workers\"?"},
        {"{\"ipv6Enabled\": \"true\"}", "ipv6Enabled: expected true or false, without quotes"},
        {"{\"pingInterval\": 10}", "pingInterval: expected a duration such as 30s"},
        {"{\"pingInterval\": \"10\"}", "pingInterval: expected a duration"},
        {"{\"poolIdleTimeout\": \"3651d\"}", "poolIdleTimeout: expected a duration"},
        {"{\"logLevel\": \"loud\"}", "logLevel: \"loud\" is not LEVEL"},
        {"{\"poolMaxStreams\": 0}", "poolMaxStreams: expected a whole number from 1"},
        {"{\"workers\": 1.5}", "workers: expected a count"},
        {"{\"zdsSocket\": \"/a\"}", "zdsSocket: has no effect with a file"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_false(load_file(cases[i][0], VARIABLES("UNRELATED=1")));
        assert_complaint(cases[i][1]);
    }
}

static void only_the_log_level_may_change_on_a_reload(void **state UNUSED)
{
    struct settings next = settings_defaults;
    next.log_filter = "debug";
    assert_true(settings_check_reload(&settings_defaults, &next, &error));
    next.ping_interval_ms++;
    assert_false(settings_check_reload(&settings_defaults, &next, &error));
    assert_complaint("settings.pingInterval: changing this takes a restart");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_have_distinct_names_and_take_their_own_defaults),
        cmocka_unit_test(durations_are_read_and_written),
        cmocka_unit_test(an_empty_environment_gives_ztunnels_defaults),
        cmocka_unit_test(a_wrong_variable_is_named_with_its_values),
        cmocka_unit_test(what_ztunnel_starts_with_is_read_or_replaced_with_a_warning),
        cmocka_unit_test(server_addresses_lose_their_scheme),
        cmocka_unit_test(workers_follow_ztunnels_rules),
        cmocka_unit_test(the_drain_ends_short_of_the_grace_period),
        cmocka_unit_test(variables_win_over_the_proxy_config),
        cmocka_unit_test(a_dedicated_proxy_has_one_workload_and_no_mark),
        cmocka_unit_test(the_dump_holds_no_secret),
        cmocka_unit_test(a_file_starts_quiet_and_yields_to_variables),
        cmocka_unit_test(a_wrong_value_in_a_file_is_named),
        cmocka_unit_test(only_the_log_level_may_change_on_a_reload),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
