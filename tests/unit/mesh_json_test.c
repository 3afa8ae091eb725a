#include "admin/mesh_dump.h"
#include "mesh/store.h"
#include "settings/settings.h"
#include "test_mesh.h"
#include "unit.h"

#define WORKLOAD(more) "{'workloads': [{'name': 'a', 'namespace': 'n'" more "}]}"
#define SERVICE(more) "{'services': [{'name': 's', 'namespace': 'n', 'hostname': 'h'" more "}]}"
#define POLICY "'name': 'p', 'namespace': 'n', 'scope': 'Global', 'action': 'Deny'"
#define RULES(rules) "{'policies': [{" POLICY ", 'rules': " rules "}]}"
#define MATCH(match) RULES("[[[" match "]]]")

static void assert_refused(enum mesh_dialect dialect, const char *text, const char *message)
{
    struct error error;
    if (test_mesh_try(dialect, test_json("%s", text), &error))
        fail_msg("%s was accepted", text);
    assert_text_has(error.text, message);
}

static void load_as_ztunnel(json_t *tree)
{
    struct error error;
    if (!test_mesh_try(MESH_DIALECT_ZTUNNEL, tree, &error))
        fail_msg("%s", error.text);
}

static void every_field_comes_back_in_the_dump(void **state UNUSED)
{
    const char *workload =
        "'uid': 'u', 'name': 'a', 'namespace': 'n', 'workloadIps': ['10.0.0.1', 'fd00::1'], "
        "'serviceAccount': 'sa', 'trustDomain': 'td', 'clusterId': 'c', 'network': 'net', "
        "'node': 'no', 'hostname': 'a.example', 'workloadName': 'w', 'workloadType': 'job', "
        "'canonicalName': 'cn', 'canonicalRevision': 'cr', 'protocol': 'HBONE', "
        "'networkMode': 'HostNetwork', 'status': 'Unhealthy', 'nativeTunnel': true, "
        "'capacity': 4294967295, 'authorizationPolicies': ['n/p'], "
        "'waypoint': {'destination': 'n/way', 'hboneMtlsPort': 1}, "
        "'networkGateway': {'destination': 'net/fd00::9', 'hboneMtlsPort': 2}, "
        "'applicationTunnel': {'protocol': 'PROXY', 'port': 3}, "
        "'locality': {'region': 'r', 'zone': 'z', 'subzone': 's'}";
    const char *service =
        "'name': 's', 'namespace': 'n', 'hostname': 'h', 'vips': ['/10.9.0.1', 'net/fd09::1'], "
        "'cidrVips': [{'network': '', 'cidr': '10.8.0.0/16'}], 'ports': {'80': 0, '81': 82}, "
        "'subjectAltNames': ['x'], 'waypoint': {'destination': '/10.0.0.9', 'hboneMtlsPort': 1}, "
        "'weightedWaypoints': [{'destination': {'destination': 'n/w', 'hboneMtlsPort': 1}, "
        "'weight': 5}], "
        "'ipFamilies': 'Dual', 'canonical': true, 'visibility': 'Namespace', "
        "'loadBalancer': {'routingPreferences': ['Region', 'Zone', 'Subzone', 'Node', 'Cluster', "
        "'Network'], "
        "'mode': 'Failover', 'healthPolicy': 'AllowAll'}";
    const char *policy =
        "{" POLICY ", 'dryRun': true, 'rules': [[], [[], [{}, {'namespaces': [{'Exact': 'a'}, "
        "{'Prefix': 'b'}], 'notPrincipals': [{'Suffix': 'c'}, {'Presence': []}], 'sourceIps': "
        "['10.0.0.0/8'], 'notDestinationIps': ['fd00::/8'], 'destinationPorts': [1, 2], "
        "'notServiceAccounts': [{'namespace': 'd', 'serviceAccount': 'e'}]}]]]}";
    load_as_ztunnel(test_json("{'workloads': [{%s, 'services': {'n/h': {'80': 8}}}], 'services': "
                              "[{%s}], 'policies': [%s]}",
                              workload, service, policy));
    test_assert_dump(RECORD_WORKLOAD, test_json("[{%s, 'services': ['n/h']}]", workload));
    test_assert_dump(RECORD_SERVICE, test_json("[{%s, 'endpoints': {'u': {'workloadUid': 'u', "
                                               "'port': {'80': 8}, 'status': 'Unhealthy'}}}]",
                                               service));
    test_assert_dump(RECORD_POLICY, test_json("[%s]", policy));
}

static void our_dialect_fills_in_defaults(void **state UNUSED)
{
    settings.network = "here";
    settings.trust_domain = "example.org";
    test_mesh_options()->node_name = "n1";
    TEST_MESH(
        "{'workloads': [{'name': 'a', 'namespace': 'n', 'waypoint': {'destination': '10.0.0.9'}}],"
        "'services': [{'name': 's', 'namespace': 'n', 'hostname': 'h', 'ports': {}, 'vips': "
        "['10.9.0.1']}]}");
    const struct workload *workload = mesh_find_local(test_mesh(), "a", "n", "default");
    assert_string_equal(workload->record.key, "Kubernetes//Pod/n/a");
    assert_string_equal(workload->labels.identity, "spiffe://example.org/ns/n/sa/default");
    assert_string_equal(workload->network, "here");
    assert_true(workload->hbone);
    assert_string_equal(workload->traits->waypoint->scope, "here");
    assert_int_equal(workload->traits->waypoint->port, 15008);
    struct ip vip = test_ip("10.9.0.1");
    assert_non_null(mesh_find_service(test_mesh(), "here", &vip, "n"));
}

static void ztunnels_dialect_keeps_its_habits(void **state UNUSED)
{
#define BARE ", 'workloadIps': [], 'services': {}"
    load_as_ztunnel(
        test_json("{'workloads': [{'name': 'first', 'namespace': 'n'" BARE "}, "
                  "{'name': 7, 'namespace': true, 'workloadType': 'x', 'node': null" BARE "}]}"));
    assert_int_equal(test_mesh()->by_key[RECORD_WORKLOAD].count, 1);
    assert_string_equal(test_workload("7")->labels.identity, "spiffe:///ns/true/sa/");
    assert_string_equal(test_workload("7")->labels.cluster, "");
    assert_false(test_workload("7")->hbone);
    const char *cases[][2] = {
        {WORKLOAD(", 'workloadIps': []"), "workloads[0]: missing key \"services\""},
        {RULES("[]"), "policies[0]: missing key \"dryRun\""},
        {SERVICE(", 'ports': {}, 'vips': ['10.9.0.1']"), "is not NETWORK/IP"},
        {WORKLOAD(BARE ", 'locality': {'region': 'r'}"), "locality: missing key \"zone\""},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        assert_refused(MESH_DIALECT_ZTUNNEL, cases[i][0], cases[i][1]);
}

static void a_fault_is_named_by_its_path_and_changes_nothing(void **state UNUSED)
{
    const char *cases[][2] = {
        {"{'workloads': {}}", "workloads: expected a list, found an object"},
        {"{'workloads': [null]}", "workloads[0]: expected an object, found null"},
        {"{'workloads': [{'namespace': 'n'}]}", "missing key \"name\""},
        {"{'meshRanges': ['10.0.0.0/33']}", "meshRanges[0]: \"10.0.0.0/33\" is not a CIDR"},
        {WORKLOAD(", 'workloadIPs': []"),
         "unknown key \"workloadIPs\"; did you mean \"workloadIps\"?"},
        {WORKLOAD(", 'workloadIps': ['10.0.0.1', '10.0.0']"),
         "workloads[0].workloadIps[1]: \"10.0.0\" is not an IP"},
        {WORKLOAD(", 'protocol': 'hbone'"), "protocol: \"hbone\" is not one of TCP, HBONE"},
        {WORKLOAD(", 'node': 7"), "node: expected text, found a whole number"},
        {WORKLOAD(", 'node': 'a\\u0000b'"), "cannot hold a NUL"},
        {WORKLOAD(", 'nativeTunnel': 'yes'"), "expected true or false"},
        {WORKLOAD(", 'capacity': -1"), "-1 is not between 0 and 4294967295"},
        {WORKLOAD(", 'serviceAccount': 'a/b'"), "is not a valid identity"},
        {WORKLOAD(", 'authorizationPolicies': ['n/typo']"), "no policy has"},
        {WORKLOAD(", 'services': {'h': {}}"), "services.h: a service's key is NAMESPACE/HOSTNAME"},
        {WORKLOAD(", 'waypoint': {'destination': 'way'}"), "waypoint.destination: \"way\" is not"},
        {WORKLOAD(", 'waypoint': {'destination': 'n/'}"), "nothing follows"},
        {WORKLOAD(", 'locality': {'zones': 'z'}"), "did you mean \"zone\"?"},
        {WORKLOAD("}, {'name': 'a', 'namespace': 'n'"),
         "workloads[1]: \"Kubernetes//Pod/n/a\" is defined twice"},
        {SERVICE(", 'ports': {'http': 80}"), "ports.http: expected a port number"},
        {SERVICE(", 'ports': {'80': 65536}"), "65536 is not between"},
        {SERVICE(", 'ports': {}, 'vips': ['/10.0.0.0/8']"), "ranges go in cidrVips"},
        {SERVICE(", 'ports': {}, 'endpoints': {'u': {}}"), "no workload's uid"},
        {RULES("[{}]"), "rules[0]: expected a list"},
        {RULES("[null]"), "rules[0]: expected a list, found null"},
        {MATCH("{'principal': []}"),
         "rules[0][0][0]: unknown key \"principal\"; did you mean \"principals\"?"},
        {MATCH("{'principals': ['x']}"), "principals[0]: expected one of"},
        {MATCH("{'principals': [{'Exact': 'a', 'Prefix': 'b'}]}"), "expected one of"},
        {MATCH("{'principals': [{'exact': 'a'}]}"), "did you mean \"Exact\"?"},
        {MATCH("{'principals': [{'Prefix': null}]}"), "missing key \"Prefix\""},
        {MATCH("{'principals': [{'Presence': false}]}"), "Presence: expected a list"},
        {MATCH("{'sourceIps': ['ten']}"), "is not a CIDR"},
        {MATCH("{'destinationPorts': [65616]}"), "65616 is not between"},
        {MATCH("{'serviceAccounts': [{'namespace': 'n'}]}"), "missing key \"serviceAccount\""},
    };
    TEST_MESH("{'workloads': [{'name': 'kept', 'namespace': 'n'}]}");
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        assert_refused(MESH_DIALECT_HBONED, cases[i][0], cases[i][1]);
    assert_non_null(test_workload("kept"));
}

static void a_service_may_list_its_endpoints(void **state UNUSED)
{
    for (int port = 8; port <= 9; port++) {
        TEST_MESH("{'workloads': [{'uid': 'u', 'name': 'a', 'namespace': 'n'}], 'services': "
                  "[{'name': 's', "
                  "'namespace': 'n', 'hostname': 'h', 'ports': {'80': 0}, 'endpoints': {'u': "
                  "{'port': {'80': %d}}}}]}",
                  port);
        const struct service *service = mesh_find_service_by_key(test_mesh(), "n/h");
        assert_int_equal(workload_target_port(test_workload("a"), service, 80), port);
    }
}

static int announcements;

static void count_announcement(void)
{
    announcements++;
}

static void a_reload_keeps_the_records_that_did_not_change(void **state UNUSED)
{
#define TWO_PODS                                                                                   \
    "{'policies': [{" POLICY ", 'rules': %s}], 'workloads': [{'name': 'a', 'namespace': 'n'}, "    \
    "{'name': '%s', 'namespace': 'n'}]}"
    TEST_MESH(TWO_PODS, "[]", "b");
    const struct workload *kept = workload_ref(test_workload("a"));
    uint64_t generation = mesh_policy_generation(test_mesh());
    static struct mesh_observer observer = {.on_change = count_announcement};
    mesh_observe(&observer);
    TEST_MESH(TWO_PODS, "[]", "c");
    assert_int_equal(announcements, 1);
    assert_ptr_equal(test_workload("a"), kept);
    assert_null(mesh_find_local(test_mesh(), "b", "n", "default"));
    assert_int_equal(mesh_policy_generation(test_mesh()), generation);
    TEST_MESH(TWO_PODS, "[[]]", "c");
    assert_true(mesh_policy_generation(test_mesh()) > generation);
    workload_unref(kept);
}

static void a_dump_outlasts_the_records_in_it(void **state UNUSED)
{
    TEST_MESH(SERVICE(", 'ports': {}"));
    struct mesh_dump *dump = mesh_dump_new(RECORD_SERVICE);
    TEST_MESH("{}");
    json_t *service;
    assert_true(mesh_dump_next(dump, &service));
    assert_string_equal(json_string_value(json_object_get(service, "hostname")), "h");
    json_decref(service);
    assert_false(mesh_dump_next(dump, &service));
    mesh_dump_free(dump);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MESH_TEST(every_field_comes_back_in_the_dump),
        MESH_TEST(our_dialect_fills_in_defaults),
        MESH_TEST(ztunnels_dialect_keeps_its_habits),
        MESH_TEST(a_fault_is_named_by_its_path_and_changes_nothing),
        MESH_TEST(a_service_may_list_its_endpoints),
        MESH_TEST(a_reload_keeps_the_records_that_did_not_change),
        MESH_TEST(a_dump_outlasts_the_records_in_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
