#include "base/dice.h"
#include "log/log.h"
#include "mesh/authz/authz.h"
#include "mesh/endpoints.h"
#include "mesh/store.h"
#include "source/xds/xds_decode.h"
#include "source/xds/xds_resources.h"
#include "test_mesh.h"
#include "test_wire.h"
#include "unit.h"

#include <pthread.h>

static struct error error;

static bool try_apply(enum xds_type type, const char *name, struct wire wire)
{
    return xds_resources_apply(type, name, "v1", wire.bytes, wire.length, &error);
}

static void apply(enum xds_type type, const char *name, struct wire wire)
{
    if (!try_apply(type, name, wire) || !xds_resources_commit(&error))
        fail_msg("%s: %s", name, error.text);
}

static void withdraw(enum xds_type type, const char *name)
{
    xds_resources_remove(type, name);
    assert_true(xds_resources_commit(&error));
}

static struct wire pod(const char *name, struct wire more)
{
    return MESSAGE(1, TEXT(20, "%s", name), TEXT(1, "%s", name), TEXT(2, "n"), more);
}

static struct wire service(struct wire more)
{
    return MESSAGE(2, TEXT(1, "s"), TEXT(2, "n"), TEXT(3, "h"), more);
}

static struct wire policy(bool deny, struct wire match)
{
    return FIELDS(TEXT(1, "p"), TEXT(2, "n"), NUMBER(4, deny),
                  wire_nest(5, wire_nest(1, wire_nest(2, match))));
}

static struct wire full_workload(void)
{
    return pod(
        "a",
        FIELDS(wire_ip(3, "10.0.0.1"), wire_ip(3, "fd00::1"), TEXT(4, "net"), NUMBER(5, 1),
               TEXT(6, "td"), TEXT(7, "sa"),
               MESSAGE(8, MESSAGE(1, TEXT(1, "n"), TEXT(2, "way")), NUMBER(3, 1)), TEXT(9, "no"),
               TEXT(10, "cn"), TEXT(11, "cr"), NUMBER(12, 2), TEXT(13, "w\xc3\xa9"), NUMBER(14, 1),
               TEXT(16, "n/p"), NUMBER(17, 1), TEXT(18, "c"),
               MESSAGE(19, MESSAGE(2, TEXT(1, "net"), wire_ip(2, "10.0.0.9")), NUMBER(3, 2)),
               TEXT(21, "a.example"),
               MESSAGE(22, TEXT(1, "n/h"), MESSAGE(2, MESSAGE(1, NUMBER(1, 80), NUMBER(2, 8)))),
               MESSAGE(23, NUMBER(1, 1), NUMBER(2, 3)),
               MESSAGE(24, TEXT(1, "r"), TEXT(2, "z"), TEXT(3, "s")), NUMBER(25, 1),
               MESSAGE(26, TEXT(1, "extension")), MESSAGE(27, NOTHING), NUMBER(99, 1)));
}

static struct wire full_service(void)
{
    struct wire way = FIELDS(MESSAGE(1, TEXT(1, "n"), TEXT(2, "way")), NUMBER(3, 1));
    return service(FIELDS(
        MESSAGE(4, wire_ip(2, "10.9.0.1")),
        MESSAGE(4, TEXT(1, "net"), wire_ip(2, "fd09::1"), NUMBER(3, 128)),
        MESSAGE(4, wire_ip(2, "0.0.0.0"), NUMBER(3, 0)),
        MESSAGE(5, NUMBER(1, 80), NUMBER(2, 81), NUMBER(3, 77)), TEXT(6, "x"), wire_nest(7, way),
        MESSAGE(8, TEXT(1, "\6\1"), NUMBER(1, 4), NUMBER(2, 2), NUMBER(3, 1)), NUMBER(9, 2),
        NUMBER(11, 1), MESSAGE(13, wire_nest(1, way), NUMBER(2, 5)), NUMBER(14, 1)));
}

static struct wire full_policy(void)
{
    struct wire range = FIELDS(wire_ip(1, "10.0.0.0"), NUMBER(2, 8));
    struct wire account = FIELDS(TEXT(1, "d"), TEXT(2, "e"));
    return FIELDS(NUMBER(3, 2), NUMBER(6, 1),
                  policy(true, FIELDS(MESSAGE(1, TEXT(1, "a")), MESSAGE(2, TEXT(2, "b")),
                                      MESSAGE(3, TEXT(3, "c")), MESSAGE(4, MESSAGE(4, NOTHING)),
                                      wire_nest(5, range), MESSAGE(6, wire_ip(1, "fd00::")),
                                      MESSAGE(7, wire_ip(1, "::ffff:10.1.0.0"), NUMBER(2, 112)),
                                      wire_nest(8, range), TEXT(9, "\1\2"), NUMBER(10, 3),
                                      wire_nest(11, account), wire_nest(12, account),
                                      MESSAGE(13, TEXT(1, "extension")))));
}

static void every_field_is_read_by_its_number(void **state UNUSED)
{
    apply(XDS_ADDRESS, "a", full_workload());
    apply(XDS_ADDRESS, "n/h", full_service());
    apply(XDS_AUTHORIZATION, "n/p", full_policy());
    test_assert_dump(
        RECORD_WORKLOAD,
        test_json(
            "[{'uid': 'a', 'name': 'a', 'namespace': 'n', 'workloadIps': ['10.0.0.1', 'fd00::1'], "
            "'network': 'net', 'protocol': 'HBONE', 'trustDomain': 'td', 'serviceAccount': 'sa', "
            "'waypoint': {'destination': 'n/way', 'hboneMtlsPort': 1}, 'node': 'no', "
            "'canonicalName': 'cn', "
            "'canonicalRevision': 'cr', 'workloadType': 'pod', 'workloadName': 'w\xc3\xa9', "
            "'nativeTunnel': true, "
            "'authorizationPolicies': ['n/p'], 'status': 'Unhealthy', 'clusterId': 'c', "
            "'networkGateway': {'destination': 'net/10.0.0.9', 'hboneMtlsPort': 2}, 'hostname': "
            "'a.example', "
            "'services': ['n/h'], 'applicationTunnel': {'protocol': 'PROXY', 'port': 3}, "
            "'locality': {'region': 'r', 'zone': 'z', 'subzone': 's'}, 'networkMode': "
            "'HostNetwork', 'capacity': 0}]"));
    test_assert_dump(RECORD_SERVICE,
                     test_json("[{'name': 's', 'namespace': 'n', 'hostname': 'h', 'vips': "
                               "['/10.9.0.1', 'net/fd09::1'], "
                               "'cidrVips': [{'network': '', 'cidr': '0.0.0.0/0'}], 'ports': "
                               "{'80': 81}, 'subjectAltNames': ['x'], "
                               "'waypoint': {'destination': 'n/way', 'hboneMtlsPort': 1}, "
                               "'loadBalancer': {'routingPreferences': "
                               "['Network', 'Region', 'Node'], 'mode': 'Failover', 'healthPolicy': "
                               "'AllowAll'}, 'ipFamilies': 'IPv6', "
                               "'canonical': true, 'visibility': 'Namespace', 'weightedWaypoints': "
                               "[{'destination': {'destination': "
                               "'n/way', 'hboneMtlsPort': 1}, 'weight': 5}], "
                               "'endpoints': {'a': {'workloadUid': 'a', 'port': {'80': 8}, "
                               "'status': 'Unhealthy'}}}]"));
    test_assert_dump(
        RECORD_POLICY,
        test_json("[{'name': 'p', 'namespace': 'n', 'scope': 'WorkloadSelector', 'action': 'Deny', "
                  "'dryRun': true, 'rules': [[[{"
                  "'namespaces': [{'Exact': 'a'}], 'notNamespaces': [{'Prefix': 'b'}], "
                  "'principals': [{'Suffix': 'c'}], "
                  "'notPrincipals': [{'Presence': []}], 'sourceIps': ['10.0.0.0/8'], "
                  "'notSourceIps': ['fd00::/0'], "
                  "'destinationIps': ['10.1.0.0/16'], 'notDestinationIps': ['10.0.0.0/8'], "
                  "'destinationPorts': [1, 2], "
                  "'notDestinationPorts': [3], 'serviceAccounts': [{'namespace': 'd', "
                  "'serviceAccount': 'e'}], "
                  "'notServiceAccounts': [{'namespace': 'd', 'serviceAccount': 'e'}]}]]]}]"));
}

static void absent_fields_take_istios_defaults(void **state UNUSED)
{
    apply(XDS_ADDRESS, "a", pod("a", NUMBER(12, 99)));
    const struct workload *workload = mesh_find_local(test_mesh(), "a", "n", "default");
    assert_string_equal(workload->labels.identity, "spiffe://cluster.local/ns/n/sa/default");
    assert_string_equal(workload->labels.cluster, "Kubernetes");
    assert_int_equal(workload->labels.type, WORKLOAD_DEPLOYMENT);
    assert_int_equal(workload->capacity, 1);
}

static void a_bad_resource_keeps_its_previous_version(void **state UNUSED)
{
    const struct {
        struct wire wire;
        const char *cause;
    } cases[] = {
        {NOTHING, "neither"},
        {{2, {0x0a, 0x7f}}, "not a valid protobuf"},
        {pod("a", TEXT(3, "abc")), "has 3 bytes"},
        {pod("a", NUMBER(5, 2)), "tunnel protocol 2"},
        {pod("a", NUMBER(17, 2)), "status 2"},
        {pod("a", MESSAGE(8, NUMBER(3, 1))), "no destination"},
        {pod("a", MESSAGE(22, TEXT(1, "h"))), "NAMESPACE/HOSTNAME"},
        {pod("a", MESSAGE(23, NUMBER(2, 65616))), "port 65616"},
        {pod("a", wire_bytes(7, "a\0b", 3)), "NUL"},
        {pod("a", TEXT(9, "\xff")), "UTF-8"},
        {service(MESSAGE(4, wire_ip(2, "10.0.0.0"), NUMBER(3, 264))), "prefix length 264"},
        {service(MESSAGE(8, NUMBER(1, 0))), "routing preference 0"},
        {service(MESSAGE(8, TEXT(1, "\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1"))), "17"},
        {service(MESSAGE(13, NUMBER(2, 1))), "no destination"},
    };
    apply(XDS_ADDRESS, "a", pod("a", TEXT(9, "first")));
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        assert_false(try_apply(XDS_ADDRESS, "a", cases[i].wire));
        assert_text_has(error.text, cases[i].cause);
    }
    assert_string_equal(test_workload("a")->node, "first");
    assert_false(try_apply(XDS_AUTHORIZATION, "n/p", NUMBER(4, 2)));
    assert_false(try_apply(XDS_AUTHORIZATION, "n/p", NUMBER(3, 3)));
    assert_false(try_apply(XDS_AUTHORIZATION, "n/p", NOTHING));
    static uint8_t huge[XDS_RESOURCE_MOST_BYTES + 1];
    assert_false(xds_resources_apply(XDS_ADDRESS, "a", "", huge, sizeof huge, &error));
    assert_text_has(error.text, "larger than");
    assert_true(xds_resources_commit(&error));
    test_assert_dump(RECORD_POLICY,
                     test_json("[{'name': 'p', 'namespace': 'n', 'scope': 'Namespace', "
                               "'action': 'Deny', 'dryRun': false, 'rules': [[]]}]"));
}

static struct authz_verdict verdict_at(int64_t now_ms)
{
    struct authz_query query = {.identity = "spiffe://td/ns/n/sa/a",
                                .source = test_ip("10.0.0.1"),
                                .destination = test_address("10.0.0.2:80")};
    return authz_check(test_mesh(), test_workload("a"), &query, now_ms);
}

static void an_unreadable_entry_never_lets_more_in(void **state UNUSED)
{
    apply(XDS_ADDRESS, "a", pod("a", NOTHING));
    for (unsigned twin = 0; twin <= 1; twin++) {
        const struct wire entries[] = {
            MESSAGE(1 + twin, NOTHING),
            MESSAGE(1 + twin, wire_bytes(1, "n\0x", 3)),
            MESSAGE(3 + twin, TEXT(5, "a later kind")),
            MESSAGE(5 + twin, TEXT(1, "abc")),
            MESSAGE(7 + twin, wire_ip(1, "10.0.0.2"), NUMBER(2, 33)),
            NUMBER(9 + twin, 65616),
            MESSAGE(11 + twin, TEXT(1, "\xff")),
            TEXT(14, "a later field"),
        };
        for (size_t i = 0; i < 2 * ARRAY_LENGTH(entries); i++) {
            struct wire beside_a_true_field =
                FIELDS(entries[i / 2], MESSAGE(twin ? 1 : 2, TEXT(1, twin ? "n" : "m")));
            apply(XDS_AUTHORIZATION, "n/p", policy(i % 2, beside_a_true_field));
            assert_int_equal(verdict_at(0).result, AUTHZ_DENY);
        }
    }
    /* The readable entries beside it still count. */
    apply(XDS_AUTHORIZATION, "n/p", policy(false, FIELDS(NUMBER(9, 65616), NUMBER(9, 80))));
    assert_int_equal(verdict_at(0).result, AUTHZ_ALLOW);
    apply(XDS_AUTHORIZATION, "n/p", policy(true, FIELDS(NUMBER(10, 65616), NUMBER(10, 80))));
    assert_int_equal(verdict_at(0).result, AUTHZ_ALLOW);
}

static void a_listed_policy_is_awaited_from_its_first_listing(void **state UNUSED)
{
    apply(XDS_ADDRESS, "a", pod("a", TEXT(16, "n/p")));
    int64_t listed_ms = test_workload("a")->policies[0].since_ms -= 1000;
    int64_t deadline_ms = listed_ms + test_mesh_options()->policy_wait_ms;
    apply(XDS_ADDRESS, "a", pod("a", FIELDS(TEXT(16, "n/p"), NUMBER(17, 1))));
    assert_int_equal(verdict_at(deadline_ms - 1).result, AUTHZ_PENDING);
    assert_int_equal(verdict_at(listed_ms).pending_until_ms, deadline_ms);
    assert_int_equal(verdict_at(deadline_ms).result, AUTHZ_DENY);

    /* What is missing might allow the connection, but cannot undo a denial. */
    apply(XDS_AUTHORIZATION, "n/other", policy(false, NUMBER(9, 81)));
    assert_int_equal(verdict_at(listed_ms).result, AUTHZ_PENDING);
    apply(XDS_AUTHORIZATION, "n/other", policy(true, NUMBER(9, 80)));
    assert_int_equal(verdict_at(listed_ms).result, AUTHZ_DENY);
    withdraw(XDS_AUTHORIZATION, "n/other");
    apply(XDS_AUTHORIZATION, "n/p", FIELDS(NUMBER(3, 2), policy(false, NUMBER(9, 80))));
    assert_int_equal(verdict_at(listed_ms).result, AUTHZ_ALLOW);

    /* A policy that goes while it is still listed is awaited anew. */
    withdraw(XDS_AUTHORIZATION, "n/p");
    assert_int_equal(verdict_at(deadline_ms).result, AUTHZ_PENDING);
}

static void the_policies_of_a_response_take_effect_together(void **state UNUSED)
{
    apply(XDS_ADDRESS, "a", pod("a", NOTHING));
    assert_true(try_apply(XDS_AUTHORIZATION, "n/1", policy(true, NUMBER(9, 80))));
    assert_true(try_apply(XDS_AUTHORIZATION, "n/1", policy(false, NUMBER(9, 81))));
    assert_true(try_apply(XDS_AUTHORIZATION, "n/2", policy(false, NUMBER(9, 80))));
    assert_true(try_apply(XDS_AUTHORIZATION, "n/3", policy(true, NUMBER(9, 80))));
    assert_int_equal(test_mesh()->by_key[RECORD_POLICY].count, 0);
    withdraw(XDS_AUTHORIZATION, "n/3");
    assert_int_equal(test_mesh()->by_key[RECORD_POLICY].count, 2);
    assert_string_equal(verdict_at(0).policy, "n/2");
}

static size_t endpoint_count(void)
{
    return mesh_find_service_by_key(test_mesh(), "n/h")->endpoints->count;
}

static void endpoints_follow_the_workloads_held(void **state UNUSED)
{
    apply(XDS_ADDRESS, "a", pod("a", MESSAGE(22, TEXT(1, "n/h"))));
    apply(XDS_ADDRESS, "b", pod("b", MESSAGE(22, TEXT(1, "n/h"))));
    assert_ptr_equal(test_workload("a")->traits, test_workload("b")->traits);
    apply(XDS_ADDRESS, "n/h", service(NOTHING));
    assert_int_equal(endpoint_count(), 2);
    withdraw(XDS_ADDRESS, "n/h");
    assert_null(mesh_find_service_by_key(test_mesh(), "n/h"));
    apply(XDS_ADDRESS, "n/h", service(NOTHING));
    assert_int_equal(endpoint_count(), 2);
    apply(XDS_ADDRESS, "a", pod("a", NOTHING));
    assert_int_equal(endpoint_count(), 1);
    withdraw(XDS_ADDRESS, "b");
    withdraw(XDS_ADDRESS, "unknown");
    assert_int_equal(endpoint_count(), 0);
}

static bool list_held(void *context, const char *name, const char *version)
{
    return json_object_set_new(context, name, json_string(version)) == 0;
}

static void assert_held(enum xds_type type, json_t *expected)
{
    json_t *held = json_object();
    xds_resources_each(type, list_held, held);
    assert_true(json_equal(held, expected));
    json_decref(held);
    json_decref(expected);
}

static void a_sweep_removes_only_what_was_not_sent_again(void **state UNUSED)
{
    TEST_MESH("{'workloads': [{'name': 'local', 'namespace': 'n'}]}");
    const char *names[] = {"again", "refused", "gone"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        apply(XDS_ADDRESS, names[i], pod(names[i], NOTHING));
    apply(XDS_ADDRESS, "n/h", service(NOTHING));
    apply(XDS_AUTHORIZATION, "n/p", full_policy());
    xds_resources_mark(XDS_ADDRESS);
    apply(XDS_ADDRESS, "again", pod("again", NOTHING));
    assert_false(try_apply(XDS_ADDRESS, "refused", NOTHING));
    xds_resources_sweep(XDS_ADDRESS);
    assert_true(xds_resources_commit(&error));
    assert_held(XDS_ADDRESS, test_json("{'again': 'v1', 'refused': 'v1'}"));
    assert_held(XDS_AUTHORIZATION, test_json("{'n/p': 'v1'}"));
    assert_non_null(test_workload("local"));
}

static void xds_shadows_a_local_service_until_it_is_removed(void **state UNUSED)
{
    TEST_MESH("{'services': [{'name': 'local', 'namespace': 'n', 'hostname': 'h', 'vips': "
              "['10.9.0.7'], 'ports': {}}]}");
    struct ip vip = test_ip("10.9.0.7");
    apply(XDS_ADDRESS, "n/h", full_service());
    assert_string_equal(mesh_find_service(test_mesh(), "", &vip, "n")->name, "s");
    withdraw(XDS_ADDRESS, "n/h");
    assert_string_equal(mesh_find_service(test_mesh(), "", &vip, "n")->name, "local");
}

static char events[64];

static void note_event(const struct workload *before, const struct workload *after)
{
    size_t used = strlen(events);
    snprintf(events + used, sizeof events - used, "%s>%s ", before ? before->labels.name : "",
             after ? after->labels.name : "");
}

static void an_observer_hears_of_this_nodes_workloads(void **state UNUSED)
{
    test_mesh_options()->node_name = "here";
    static struct mesh_observer observers[] = {{.on_node_workload = note_event}, {0}};
    mesh_observe(&observers[0]);
    mesh_observe(&observers[1]);
    apply(XDS_ADDRESS, "far", pod("far", TEXT(9, "there")));
    assert_null(mesh_find_local(test_mesh(), "far", "n", "default"));
    apply(XDS_ADDRESS, "a", pod("a", TEXT(9, "here")));
    apply(XDS_ADDRESS, "a", pod("a", TEXT(9, "here")));
    apply(XDS_ADDRESS, "b", pod("b", TEXT(9, "here")));
    apply(XDS_ADDRESS, "a", pod("a", TEXT(9, "there")));
    withdraw(XDS_ADDRESS, "b");
    assert_string_equal(events, ">a a>a >b a> b> ");
}

/* Whatever is accepted must also leave the indexes clean, which the teardown checks. */
static void damaged_resources_are_accepted_or_refused_with_a_cause(void **state UNUSED)
{
    const struct wire seeds[] = {full_workload(), full_service(), full_policy()};
    uint64_t dice = 5;
    size_t refused = 0;
    for (size_t round = 0; round < 9000; round++) {
        struct wire wire = seeds[round % 3];
        for (size_t hits = 1 + dice_next(&dice) % 2; hits > 0; hits--)
            wire.bytes[dice_next(&dice) % wire.length] ^= (uint8_t)(1U << dice_next(&dice) % 8);
        if (round % 10 == 0)
            wire.length = dice_next(&dice) % wire.length;
        error.text[0] = '\0';
        bool accepted = try_apply(round % 3 == 2 ? XDS_AUTHORIZATION : XDS_ADDRESS, "n/p", wire);
        assert_int_equal(accepted, error.text[0] == '\0');
        assert_true(xds_resources_commit(&error));
        refused += !accepted;
    }
    assert_in_range(refused, 1000, 8000);
}

static atomic_bool stop_reading;

static void *read_until_stopped(void *misses)
{
    struct ip ip;
    ip_parse("10.0.0.1", &ip);
    while (!stop_reading) {
        const struct workload *workload = workload_ref(mesh_find_workload(mesh_lock(), "", &ip));
        mesh_unlock();
        *(int *)misses += !workload || strcmp(workload->labels.name, "a") != 0;
        workload_unref(workload);
    }
    return NULL;
}

static void readers_never_miss_a_workload_that_is_being_replaced(void **state UNUSED)
{
    pthread_t reader;
    int misses = 0;
    apply(XDS_ADDRESS, "a", pod("a", wire_ip(3, "10.0.0.1")));
    assert_int_equal(pthread_create(&reader, NULL, read_until_stopped, &misses), 0);
    for (int i = 0; i < 500; i++)
        apply(XDS_ADDRESS, "a", pod("a", FIELDS(wire_ip(3, "10.0.0.1"), TEXT(7, "%d", i))));
    stop_reading = true;
    pthread_join(reader, NULL);
    assert_int_equal(misses, 0);
}

int main(void)
{
    log_levels[LOG_XDS] = LOG_ERROR;
    const struct CMUnitTest tests[] = {
        MESH_TEST(every_field_is_read_by_its_number),
        MESH_TEST(absent_fields_take_istios_defaults),
        MESH_TEST(a_bad_resource_keeps_its_previous_version),
        MESH_TEST(an_unreadable_entry_never_lets_more_in),
        MESH_TEST(a_listed_policy_is_awaited_from_its_first_listing),
        MESH_TEST(the_policies_of_a_response_take_effect_together),
        MESH_TEST(endpoints_follow_the_workloads_held),
        MESH_TEST(a_sweep_removes_only_what_was_not_sent_again),
        MESH_TEST(xds_shadows_a_local_service_until_it_is_removed),
        MESH_TEST(an_observer_hears_of_this_nodes_workloads),
        MESH_TEST(damaged_resources_are_accepted_or_refused_with_a_cause),
        MESH_TEST(readers_never_miss_a_workload_that_is_being_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
