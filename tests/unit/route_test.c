#include "base/dice.h"
#include "mesh/endpoints.h"
#include "mesh/route/balance.h"
#include "mesh/route/route.h"
#include "test_mesh.h"
#include "unit.h"

#include <stdlib.h>

#define POD(name, ip, more)                                                                        \
    "{'name': '" name "', 'namespace': 'shop', 'serviceAccount': '" name "', 'protocol': "         \
    "'HBONE', 'workloadIps': ['" ip "']" more "}"
#define CLIENT POD("client", "10.0.0.1", "")
#define SERVICE(name, vip, ports, more)                                                            \
    "{'name': '" name "', 'namespace': 'shop', 'hostname': '" name "', 'vips': ['" vip "'], "      \
    "'ports': {" ports "}" more "}"
#define WEB(more) SERVICE("web", "10.9.0.1", "'80': 8080", more)
#define IN(service) ", 'services': {'shop/" service "': {}}"
#define VIA(destination) ", 'waypoint': {'destination': '" destination "'}"
#define AT(region, zone) ", 'locality': {'region': '" region "', 'zone': '" zone "'}"
#define BALANCED(mode, scopes)                                                                     \
    ", 'loadBalancer': {'mode': '" mode "', 'routingPreferences': [" scopes "]}"
#define REMOTE ", 'network': 'far', 'networkGateway': {'destination': 'far/172.16.0.1'}"
#define GATEWAY POD("gateway", "172.16.0.1", ", 'network': 'far'")
#define PLAIN ", 'protocol': 'TCP'"
#define UNHEALTHY ", 'status': 'Unhealthy'"
#define LOAD(workloads, services)                                                                  \
    TEST_MESH("{'workloads': [%s], 'services': [%s]}", workloads, services)

static void describe_peer(FILE *out, const struct expected_peer *peer)
{
    if (peer->identity)
        fprintf(out, " %s", strrchr(peer->identity, '/') + 1);
    for (size_t i = 0; i < peer->alternative_count; i++)
        fprintf(out, " %s", peer->alternatives[i]);
}

/* "NEXT_HOP", then for a tunnel "> AUTHORITY as ACCOUNTS", and for an inner one "then ACCOUNTS". */
static void describe_route(FILE *out, const struct route *route)
{
    fprintf(out, "%s%s", route->resolve ? route->resolve : "", address_text(&route->next_hop).text);
    if (route->protocol == ROUTE_TCP)
        return;
    if (route->authority_hostname)
        fprintf(out, " > %s:%u as", route->authority_hostname, route->authority.port);
    else
        fprintf(out, " > %s as", address_text(&route->authority).text);
    describe_peer(out, &route->peer);
    if (route->protocol == ROUTE_DOUBLE_HBONE) {
        fputs(" then", out);
        describe_peer(out, &route->inner_peer);
    }
}

static struct outbound_query query_for(const char *source, const char *destination)
{
    static uint64_t dice = 7;
    const struct workload *workload = test_workload(source);
    return (struct outbound_query){.source = workload,
                                   .source_ip = workload->ips[0],
                                   .destination = test_address(destination),
                                   .dice = dice_next(&dice)};
}

/* The candidates joined by "; ", or the error. */
static const char *routes_from(const char *source, const char *destination)
{
    static struct error text;
    struct outbound_query query = query_for(source, destination);
    struct route_plan plan;
    enum reason reason = route_outbound(test_mesh(), &query, &plan, &text);
    assert_int_equal(reason, plan.count ? REASON_NONE : REASON_NO_ROUTE);
    if (reason == REASON_NONE) {
        FILE *out = fmemopen(text.text, sizeof text.text, "w");
        for (size_t i = 0; i < plan.count; i++) {
            fputs(i ? "; " : "", out);
            describe_route(out, &plan.candidates[i]);
        }
        fclose(out);
    }
    route_plan_release(&plan);
    return text.text;
}

#define ROUTES(destination, expected)                                                              \
    assert_string_equal(routes_from("client", destination), expected)
#define REFUSED(destination, cause) assert_text_has(routes_from("client", destination), cause)
#define TO_A "10.0.0.2:15008 > 10.0.0.2:8080 as a"
#define TO_B "10.0.0.3:15008 > 10.0.0.3:8080 as b"

/* Of 1,000 connections, the percentage whose first candidate starts with `prefix`. */
static int percent_first(const char *destination, const char *prefix)
{
    int count = 0;
    for (int i = 0; i < 1000; i++)
        count += strncmp(routes_from("client", destination), prefix, strlen(prefix)) == 0;
    return count / 10;
}

static void unknown_and_host_network_addresses_pass_through(void **state UNUSED)
{
    LOAD(CLIENT "," POD("host", "10.0.0.2", ", 'networkMode': 'HostNetwork'"), "");
    ROUTES("192.0.2.1:80", "192.0.2.1:80");
    ROUTES("10.0.0.2:80", "10.0.0.2:80");
}

static void a_pod_is_reached_by_its_protocol_healthy_or_not(void **state UNUSED)
{
    LOAD(CLIENT "," POD(
             "a", "10.0.0.2",
             UNHEALTHY) ", {'name': 'plain', 'namespace': 'shop', 'workloadIps': ['10.0.0.3']" PLAIN
                        "}",
         "");
    ROUTES("10.0.0.2:8080", TO_A);
    ROUTES("10.0.0.3:80", "10.0.0.3:80");
}

static void of_workloads_with_one_ip_a_pod_wins_and_then_hbone(void **state UNUSED)
{
#define ENTRIES                                                                                    \
    CLIENT "," POD("a", "10.0.0.2", ", 'uid': 'z'") ", {'uid': 'entry', 'namespace': 'shop', "     \
                                                    "'workloadIps': ['10.0.0.2']" PLAIN "}"
    LOAD(ENTRIES, "");
    ROUTES("10.0.0.2:8080", TO_A);
    LOAD(ENTRIES ", {'name': 'pod', 'namespace': 'shop', 'workloadIps': ['10.0.0.2']" PLAIN "}",
         "");
    ROUTES("10.0.0.2:8080", "10.0.0.2:8080");
}

static void a_service_maps_the_port_unless_the_endpoint_does(void **state UNUSED)
{
    LOAD(CLIENT "," POD("a", "10.0.0.2", IN("web")), WEB(", 'subjectAltNames': ['other']"));
    ROUTES("10.9.0.1:80", TO_A " other");
    LOAD(CLIENT "," POD("a", "10.0.0.2", ", 'services': {'shop/web': {'80': 9090}}"), WEB(""));
    ROUTES("10.9.0.1:80", "10.0.0.2:15008 > 10.0.0.2:9090 as a");
}

static void an_endpoint_without_the_named_port_is_never_chosen(void **state UNUSED)
{
    LOAD(CLIENT "," POD("a", "10.0.0.2", ", 'services': {'shop/web': {'80': 8080}}") "," POD(
             "b", "10.0.0.3", IN("web")),
         SERVICE("web", "10.9.0.1", "'80': 0", ""));
    ROUTES("10.9.0.1:80", TO_A);
}

static void a_service_that_cannot_serve_is_not_passed_through(void **state UNUSED)
{
    LOAD(CLIENT "," POD("a", "10.0.0.2", IN("web") UNHEALTHY), WEB(""));
    REFUSED("10.9.0.1:81", "has no port 81");
    REFUSED("10.9.0.1:80", "no healthy upstream");
    LOAD(CLIENT "," POD("a", "10.0.0.2", IN("web") UNHEALTHY),
         WEB(", 'loadBalancer': {'healthPolicy': 'AllowAll'}"));
    ROUTES("10.9.0.1:80", TO_A);
}

static void a_service_waypoint_gets_the_vip_even_for_passthrough(void **state UNUSED)
{
    LOAD(CLIENT "," POD("way", "10.0.0.9", IN("way")),
         WEB(VIA("shop/way") BALANCED("Passthrough", "")) "," SERVICE("way", "10.9.0.9",
                                                                      "'15008': 15009", ""));
    ROUTES("10.9.0.1:81", "10.0.0.9:15009 > 10.9.0.1:81 as way");
}

static void a_workload_waypoint_serves_only_traffic_to_the_pod_ip(void **state UNUSED)
{
    const char *references[] = {"10.0.0.9", "10.9.0.9", "shop/way", "shop/way.example"};
    for (size_t i = 0; i < ARRAY_LENGTH(references); i++) {
        TEST_MESH(
            "{'workloads': [" CLIENT "," POD("a", "10.0.0.2", IN("web") VIA("%s")) "," POD(
                "way", "10.0.0.9",
                IN("way") ", 'hostname': 'way.example'") ","
                                                         "{'name': 'twin', 'namespace': 'shop', "
                                                         "'serviceAccount': 'way', 'workloadIps': "
                                                         "['10.0.0.8']}"
                                                         "], 'services': [" WEB("") "," SERVICE(
                                                             "way", "10.9.0.9", "'15008': 15008",
                                                             "") "]}",
            references[i]);
        ROUTES("10.0.0.2:8080", "10.0.0.9:15008 > 10.0.0.2:8080 as way");
        ROUTES("10.9.0.1:80", TO_A);
        assert_string_equal(routes_from("way", "10.0.0.2:8080"), TO_A);
        assert_text_has(routes_from("twin", "10.0.0.2:8080"), "as way");
    }
}

static void an_unknown_waypoint_is_never_bypassed(void **state UNUSED)
{
    LOAD(CLIENT "," POD("a", "10.0.0.2", IN("web") VIA("10.0.0.9")), WEB(VIA("shop/way")));
    REFUSED("10.0.0.2:80", "unknown waypoint: /10.0.0.9");
    REFUSED("10.9.0.1:80", "unknown waypoint: shop/way");
}

static void a_waypoint_with_an_application_tunnel_needs_no_service_port(void **state UNUSED)
{
    const char *services = WEB(VIA("shop/way")) "," SERVICE("way", "10.9.0.9", "", "");
    LOAD(CLIENT "," POD("way", "10.0.0.9", IN("way")), services);
    REFUSED("10.9.0.1:80", "has no port 15008");
    LOAD(CLIENT "," POD("way", "10.0.0.9",
                        IN("way") ", 'applicationTunnel': {'protocol': 'PROXY', 'port': 15088}"),
         services);
    ROUTES("10.9.0.1:80", "10.0.0.9:15008 > 10.9.0.1:80 as way");
}

#define WEIGHTED(a, b)                                                                             \
    ", 'weightedWaypoints': [{'destination': {'destination': '10.0.0.2'}, 'weight': " #a "}, "     \
    "{'destination': {'destination': '10.0.0.3'}, 'weight': " #b "}]"

static void weighted_waypoints_override_the_plain_one(void **state UNUSED)
{
    const char *pods = CLIENT
        "," POD("a", "10.0.0.2", "") "," POD("b", "10.0.0.3", "") "," POD("way", "10.0.0.9", "");
    LOAD(pods, WEB(VIA("10.0.0.9") WEIGHTED(1, 3)));
    assert_in_range(percent_first("10.9.0.1:80", "10.0.0.2"), 21, 28);
    assert_in_range(percent_first("10.9.0.1:80", "10.0.0.3"), 71, 78);
    LOAD(pods, WEB(VIA("10.0.0.9") WEIGHTED(0, 0)));
    ROUTES("10.9.0.1:80", "10.0.0.9:15008 > 10.9.0.1:80 as way");
}

static void strict_locality_fails_and_failover_takes_the_longest_match(void **state UNUSED)
{
    const char *pods = POD("client", "10.0.0.1", AT("eu", "1")) "," POD(
        "a", "10.0.0.2", IN("web") AT("eu", "2")) "," POD("b", "10.0.0.3", IN("web") AT("us", "1"));
    LOAD(pods, WEB(BALANCED("Strict", "'Region', 'Zone'")));
    REFUSED("10.9.0.1:80", "strict locality");
    LOAD(pods, WEB(BALANCED("Failover", "'Region', 'Zone'")));
    ROUTES("10.9.0.1:80", TO_A);
    LOAD(pods, WEB(BALANCED("Strict", "'Zone'")));
    ROUTES("10.9.0.1:80", TO_B);
    LOAD(pods, WEB(BALANCED("Standard", "'Zone'")));
    assert_in_range(percent_first("10.9.0.1:80", TO_A), 45, 54);
}

static void capacity_sets_the_share_and_the_rest_are_retries(void **state UNUSED)
{
    LOAD(CLIENT "," POD("a", "10.0.0.2", IN("web")) "," POD(
             "b", "10.0.0.3", IN("web") ", 'capacity': 9") "," POD("c", "10.0.0.4",
                                                                   IN("web") ", 'capacity': 0"),
         WEB(""));
    assert_in_range(percent_first("10.9.0.1:80", TO_A "; " TO_B), 7, 12);
    assert_in_range(percent_first("10.9.0.1:80", TO_B "; " TO_A), 87, 92);
    assert_null(strstr(routes_from("client", "10.9.0.1:80"), "as c"));
}

static void capacity_holds_in_a_service_too_large_to_scan(void **state UNUSED)
{
    json_t *tree = test_json("{'workloads': [" CLIENT "], 'services': [" WEB("") "]}");
    for (int i = 0; i < 100; i++)
        json_array_append_new(json_object_get(tree, "workloads"),
                              test_json(POD("p%d", "10.%d.0.%d", IN("web") ", 'capacity': %d"), i,
                                        i, i < 10 ? 1 : 2, i, i < 10 ? 27 : 1));
    test_mesh_load(tree);
    assert_in_range(percent_first("10.9.0.1:80", "10.1."), 71, 78);
}

static void another_network_is_reached_by_double_hbone(void **state UNUSED)
{
#define SICK_HERE CLIENT "," POD("a", "10.0.0.2", IN("web") UNHEALTHY) ","
    const char *web = WEB(", 'subjectAltNames': ['san']");
    LOAD(SICK_HERE GATEWAY ", {'name': 'b', 'namespace': 'shop'" IN("web") REMOTE "}", web);
    ROUTES("10.9.0.1:80", "172.16.0.1:15008 > web:80 as gateway then san");
    LOAD(SICK_HERE POD("b", "10.0.0.3", IN("web") REMOTE), web);
    REFUSED("10.9.0.1:80", "unknown network gateway: far/172.16.0.1");
    LOAD(SICK_HERE POD("b", "10.0.0.3", IN("web") ", 'network': 'far'"), web);
    REFUSED("10.9.0.1:80", "has no gateway");
}

static void a_remote_waypoint_answers_for_its_own_service(void **state UNUSED)
{
    LOAD(CLIENT "," GATEWAY "," POD("way", "10.0.0.9", IN("way") REMOTE),
         WEB(VIA("shop/way") ", 'subjectAltNames': ['web']") "," SERVICE(
             "way", "10.9.0.9", "'15008': 15008", ", 'subjectAltNames': ['way']"));
    ROUTES("10.9.0.1:80", "172.16.0.1:15008 > web:80 as gateway then way");
}

static void the_family_follows_the_destination_where_the_service_allows(void **state UNUSED)
{
#define DUAL POD("a", "10.0.0.2', 'fd00::2", IN("web"))
#define TO_A6 "[fd00::2]:15008 > [fd00::2]:8080 as a"
    const char *web = SERVICE("web", "10.9.0.1', 'fd09::1", "'80': 8080", "");
    LOAD(CLIENT "," DUAL, web);
    ROUTES("10.9.0.1:80", TO_A);
    LOAD(POD("client", "10.0.0.1', 'fd00::1", "") "," DUAL, web);
    ROUTES("10.9.0.1:80", TO_A);
    ROUTES("[fd09::1]:80", TO_A6);
    ROUTES("[fd00::2]:8080", TO_A6);
    LOAD(CLIENT "," POD("a", "fd00::2", IN("web")) "," POD("b", "10.0.0.3", IN("web")), web);
    ROUTES("10.9.0.1:80", TO_B);
    ROUTES("[fd09::1]:80", TO_A6);
    LOAD(CLIENT "," POD("a", "fd00::2", IN("web")) "," POD("b", "10.0.0.3", IN("web") UNHEALTHY),
         web);
    ROUTES("10.9.0.1:80", TO_A6);
    LOAD(CLIENT "," DUAL, WEB(", 'ipFamilies': 'IPv6'"));
    ROUTES("10.9.0.1:80", TO_A6);
}

static void endpoints_that_cannot_be_dialled_keep_no_other_out(void **state UNUSED)
{
    LOAD(CLIENT "," POD("a", "fd00::2", IN("web")) "," POD("cut-off", "10.0.0.3",
                                                           IN("web") ", 'network': 'far'"),
         WEB(""));
    ROUTES("10.9.0.1:80", TO_A6);
    LOAD(POD("client", "10.0.0.1", AT("r1", "z1")) "," POD("a", "fd00::2", IN("web")) "," POD(
             "near", "10.0.0.3", IN("web") AT("r1", "z1")),
         WEB(", 'ipFamilies': 'IPv6'" BALANCED("Failover", "'Region'")));
    ROUTES("10.9.0.1:80", TO_A6);
}

static void an_endpoint_with_only_a_hostname_is_left_to_resolve(void **state UNUSED)
{
    LOAD(CLIENT ", {'name': 'a', 'namespace': 'shop', 'hostname': 'example.com='" PLAIN IN(
             "web") "}"
                    ", {'name': 'nowhere', 'namespace': 'shop'" IN("web") "}",
         WEB(""));
    ROUTES("10.9.0.1:80", "example.com=0.0.0.0:8080");
}

static void the_proxys_own_ports_on_loopback_are_refused(void **state UNUSED)
{
    LOAD(CLIENT, "");
    REFUSED("127.0.0.1:15001", "recursive");
    REFUSED("[::1]:15006", "recursive");
    ROUTES("127.0.0.1:15080", "127.0.0.1:15080");
    test_mesh_options()->socks5_enabled = true;
    REFUSED("127.0.0.1:15080", "recursive");
}

#define CLAIM(name, namespace, more)                                                               \
    "{'name': 'x', 'namespace': '" namespace "', 'hostname': '" name "', 'ports': {}" more "}"
#define RANGE(cidr) ", 'cidrVips': [{'cidr': '" cidr "'}]"
#define VIP ", 'vips': ['10.9.0.1']"

static void claims_to_an_address_are_ranked(void **state UNUSED)
{
    const char *best_first[] = {
        CLAIM("0", "shop", VIP),
        CLAIM("1", "b", VIP ", 'canonical': true"),
        CLAIM("2", "c", VIP),
        CLAIM("3", "shop", RANGE("0.0.0.0/0")),
        CLAIM("4", "d", RANGE("10.9.0.7/29")),
        CLAIM("5", "e", RANGE("10.9.0.0/16") ", 'canonical': true"),
        CLAIM("6", "f", RANGE("10.9.0.0/16")),
    };
    json_t *tree = test_json("{'services': [" CLAIM(
        "hidden", "g",
        VIP
        ", 'canonical': true, 'visibility': 'Namespace'") "," CLAIM("v6", "shop",
                                                                    RANGE(
                                                                        "::/0")) "," CLAIM("far",
                                                                                           "shop",
                                                                                           ", "
                                                                                           "'vips':"
                                                                                           " ['far/"
                                                                                           "10.9.0."
                                                                                           "1']") "]}");
    struct ip ip = test_ip("10.9.0.1");
    test_mesh_load(json_incref(tree));
    assert_null(mesh_find_service(test_mesh(), "", &ip, "shop"));
    for (size_t i = ARRAY_LENGTH(best_first); i-- > 0;) {
        json_array_append_new(json_object_get(tree, "services"), test_json("%s", best_first[i]));
        test_mesh_load(json_incref(tree));
        assert_int_equal(mesh_find_service(test_mesh(), "", &ip, "shop")->hostname[0], '0' + i);
    }
    json_decref(tree);
}

static void a_passthrough_range_does_not_take_a_pod_out_of_the_mesh(void **state UNUSED)
{
    LOAD(CLIENT "," POD("a", "10.0.0.2", ""),
         CLAIM("all", "shop", RANGE("10.0.0.0/8") BALANCED("Passthrough", "")));
    ROUTES("10.0.0.2:8080", TO_A);
    ROUTES("10.0.0.7:8080", "10.0.0.7:8080");
}

static void nothing_goes_to_a_mesh_range_in_plaintext(void **state UNUSED)
{
    TEST_MESH("{'meshRanges': ['10.0.0.0/24'], 'services': [" WEB(
        "") "], 'workloads': [" CLIENT
            "," POD("a", "10.0.0.2",
                    "") ", {'name': 'b', 'namespace': 'shop', 'workloadIps': ['10.0.0.3']" PLAIN
                  IN("web") "}]}");
    ROUTES("10.0.0.2:8080", TO_A);
    ROUTES("10.0.1.7:80", "10.0.1.7:80");
    REFUSED("10.0.0.7:80", "mesh range 10.0.0.0/24");
    REFUSED("10.0.0.3:80", "not HBONE");
    REFUSED("10.9.0.1:80", "not HBONE");
}

static void collect(void *context, const char *reason)
{
    error_prefix(context, "%s", reason);
}

static bool always_waiting(const char *resource UNUSED)
{
    return true;
}

static void a_plan_explains_itself_and_outlives_the_mesh(void **state UNUSED)
{
    LOAD(CLIENT "," POD("a", "10.0.0.2", IN("web")), WEB(", 'subjectAltNames': ['other']"));
    struct error reasons = {""};
    struct error error;
    struct route_plan plan;
    struct outbound_query query = query_for("client", "10.9.0.1:80");
    query.trace = collect;
    query.trace_context = &reasons;
    assert_int_equal(route_outbound(test_mesh(), &query, &plan, &error), REASON_NONE);
    assert_text_has(reasons.text, "10.9.0.1 is service shop/web");
    assert_text_has(reasons.text, "endpoint Kubernetes//Pod/shop/a of shop/web is drawn");
    LOAD(CLIENT, "");
    assert_string_equal(plan.service->hostname, "web");
    assert_string_equal(plan.candidates[0].peer.identity, "spiffe://cluster.local/ns/shop/sa/a");
    assert_string_equal(plan.candidates[0].peer.alternatives[0], "other");
    route_plan_release(&plan);
}

static void a_missed_lookup_is_named_for_on_demand_xds(void **state UNUSED)
{
    static struct mesh_observer on_demand = {.on_demand = always_waiting};
    mesh_observe(&on_demand);
    LOAD(CLIENT, WEB(VIA("shop/way")));
    const char *cases[][2] = {
        {"10.0.0.7:80", "/10.0.0.7"}, {"10.9.0.1:80", "shop/way"}, {"10.0.0.1:80", ""}};
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct error error;
        struct route_plan plan;
        struct outbound_query query = query_for("client", cases[i][0]);
        route_outbound(test_mesh(), &query, &plan, &error);
        assert_string_equal(plan.wanted, cases[i][1]);
        route_plan_release(&plan);
    }
}

/* The rule as it is stated for users, applied to one endpoint. -1 is not eligible. */
static int model_score(const struct service *service, const struct workload *client,
                       const struct workload *endpoint)
{
    const struct balancing *balancing = &service->balancing;
    if (endpoint->capacity == 0 || (endpoint->unhealthy && !balancing->allow_unhealthy))
        return -1;
    int matched = 0;
    int bonus = 0;
    for (size_t i = 0; balancing->mode != BALANCE_STANDARD && i < balancing->scope_count; i++) {
        enum balance_scope scope = balancing->scopes[i];
        bool same = strcmp(workload_scope(client, scope), workload_scope(endpoint, scope)) == 0;
        bool leading_network = i == 0 && scope == SCOPE_NETWORK;
        if (!same && !leading_network)
            break;
        matched += same;
        bonus += same && leading_network ? balancing->scope_count - 1 : 0;
    }
    return balancing->mode == BALANCE_STRICT && matched != balancing->scope_count ? -1
                                                                                  : matched + bonus;
}

static json_t *random_pod(uint64_t *dice, unsigned number)
{
    unsigned bits = (unsigned)dice_next(dice);
    return test_json(
        POD("p%u", "10.0.1.%u",
            IN("web")
                AT("%u", "%u") ", 'node': '%u', 'network': '%s', 'status': '%s', 'capacity': %u"
                               ", 'networkGateway': {'destination': 'far/172.16.0.1'}"),
        number, number, number, bits & 1, bits >> 1 & 1, bits >> 2 & 7,
        number > 0 && bits >> 5 & 3 ? "far" : "", bits >> 7 & 3 ? "Healthy" : "Unhealthy",
        bits >> 9 & 3);
}

static void check_picks_against_the_model(void)
{
    const struct service *service = mesh_find_service_by_key(test_mesh(), "shop/web");
    const struct workload *client = test_workload("p0");
    int best = 0;
    size_t best_count = 0;
    for (size_t i = 0; i < service->endpoints->count; i++) {
        int score = model_score(service, client, service->endpoints->workloads[i]);
        best_count = score > best ? 1 : best_count + (score == best);
        best = MAX(best, score);
    }
    const struct workload *picks[ROUTE_MOST_ENDPOINTS];
    struct balance_query query = {.service = service,
                                  .client = client,
                                  .port = 80,
                                  .v4 = true,
                                  .dice = &(uint64_t){best_count}};
    size_t count = balance_pick(&query, picks, ARRAY_LENGTH(picks));
    assert_int_equal(count, MIN(best_count, ARRAY_LENGTH(picks)));
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(model_score(service, client, picks[i]), best);
        for (size_t earlier = 0; earlier < i; earlier++)
            assert_ptr_not_equal(picks[earlier], picks[i]);
    }
}

static void balancing_agrees_with_a_naive_model_through_updates(void **state UNUSED)
{
    const char *modes[] = {"Standard", "Strict", "Failover", "Failover"};
    const char *scopes[] = {"", "'Region', 'Zone'", "'Network', 'Region', 'Zone', 'Node'", "'Node'",
                            "'Zone', 'Network'"};
    uint64_t dice = 3;
    json_t *pods = json_array();
    for (int round = 0; round < 200; round++) {
        size_t wanted = 1 + dice_next(&dice) % 40;
        while (json_array_size(pods) > wanted)
            json_array_remove(pods, wanted);
        while (json_array_size(pods) < wanted)
            json_array_append_new(pods, random_pod(&dice, (unsigned)json_array_size(pods)));
        size_t changed = dice_next(&dice) % wanted;
        json_array_set_new(pods, changed, random_pod(&dice, (unsigned)changed));
        uint64_t bits = dice_next(&dice);
        json_t *tree =
            test_json("{'services': [" WEB(", 'loadBalancer': {'mode': '%s', 'healthPolicy': '%s', "
                                           "'routingPreferences': [%s]}") "]}",
                      modes[bits & 3], bits & 4 ? "AllowAll" : "OnlyHealthy",
                      scopes[(bits >> 3) % ARRAY_LENGTH(scopes)]);
        json_object_set(tree, "workloads", pods);
        test_mesh_load(tree);
        check_picks_against_the_model();

        /* As in the moment between a service's change and the sorting of its endpoints. */
        struct balancing *order =
            &mesh_find_service_by_key(test_mesh(), "shop/web")->endpoints->order;
        order->allow_unhealthy = !order->allow_unhealthy;
        check_picks_against_the_model();
        order->allow_unhealthy = !order->allow_unhealthy;
    }
    json_decref(pods);
}

/* "TARGET for SERVICE", with "PROXY ADDRESSED" if there is a header; or the status. */
static const char *inbound(const char *authority, const char *forwarded_host)
{
    static struct error text;
    struct inbound_query query = {test_workload("a"),
                                  test_ip("10.0.0.2"),
                                  authority,
                                  forwarded_host,
                                  test_workload("a")->labels.identity,
                                  false};
    struct inbound_route route;
    enum reason reason = route_inbound(test_mesh(), &query, &route, &text);
    if (reason != REASON_NONE)
        return reason == REASON_BAD_REQUEST ? "400" : "503";
    error_set(&text, "%s for %s%s%s", address_text(&route.target).text,
              route.service ? route.service->hostname : "none",
              route.proxy_protocol ? " PROXY " : "",
              route.proxy_protocol ? address_text(&route.addressed).text : "");
    return text.text;
}

static void an_authority_must_be_this_pod_and_a_legal_port(void **state UNUSED)
{
    LOAD(POD("a", "10.0.0.2", ", 'services': {'shop/web': {}, 'shop/x': {'1': 9}}") "," CLIENT,
         WEB("") "," SERVICE("x", "10.9.0.2", "'1': 0", ""));
    assert_string_equal(inbound("10.0.0.2:8080", NULL), "10.0.0.2:8080 for web");
    assert_string_equal(inbound("10.0.0.2:8080", "x"), "10.0.0.2:8080 for x");
    assert_string_equal(inbound("10.0.0.2:7", "unknown"), "10.0.0.2:7 for none");
    assert_string_equal(route_guess_service(test_mesh(), test_workload("a"), 9)->hostname, "x");
    const char *bad[] = {"10.0.0.1:80", "10.9.0.1:80", "10.0.0.2",      "",
                         ":80",         "10.0.0.2:0",  "10.0.0.2:65616"};
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_string_equal(inbound(bad[i], NULL), "400");
    assert_string_equal(inbound("10.0.0.2:15001", NULL), "503");
}

static void a_hostname_authority_is_mapped_to_the_target_port(void **state UNUSED)
{
    LOAD(POD("a", "10.0.0.2", ", 'services': {'shop/web': {'81': 9}}"),
         SERVICE("web", "10.9.0.1", "'80': 8080, '81': 0, '82': 0, '83': 15006", ""));
    assert_string_equal(inbound("Web:80", NULL), "10.0.0.2:8080 for web");
    assert_string_equal(inbound("web:81", NULL), "10.0.0.2:9 for web");
    assert_string_equal(inbound("web:82", NULL), "503");
    assert_string_equal(inbound("web:83", NULL), "503");
    assert_string_equal(inbound("other:80", NULL), "503");
}

static void a_sandwiched_waypoint_accepts_only_what_it_guards(void **state UNUSED)
{
    LOAD(POD("a", "10.0.0.2", IN("way")) "," POD("b", "10.0.0.3", VIA("10.0.0.2")),
         WEB(VIA("shop/way")) "," SERVICE("way", "10.9.0.9", "'15008': 15008", "") "," SERVICE(
             "split", "10.9.0.2", "", WEIGHTED(1, 1)) "," SERVICE("other", "10.9.0.3", "",
                                                                  VIA("10.0.0.3")));
    assert_string_equal(inbound("10.9.0.1:80", NULL), "10.0.0.2:80 for none");
    assert_string_equal(inbound("10.9.0.2:80", NULL), "10.0.0.2:80 for none");
    assert_string_equal(inbound("10.0.0.3:80", NULL), "10.0.0.2:80 for none");
    assert_string_equal(inbound("10.9.0.3:80", NULL), "400");
}

static void an_application_tunnel_replaces_the_port(void **state UNUSED)
{
#define TUNNELLED(tunnel) POD("a", "10.0.0.2", ", 'applicationTunnel': {" tunnel "}")
    LOAD(TUNNELLED("'protocol': 'PROXY', 'port': 15088"),
         SERVICE("web", "far/10.8.0.1', 'fd09::1', '10.9.0.1", "'80': 8080", ""));
    assert_string_equal(inbound("192.0.2.1:80", NULL),
                        "10.0.0.2:15088 for none PROXY 192.0.2.1:80");
    assert_string_equal(inbound("web:80", NULL), "10.0.0.2:15088 for web PROXY 10.9.0.1:80");
    LOAD(TUNNELLED("'protocol': 'NONE'"), "");
    assert_string_equal(inbound("192.0.2.1:80", NULL), "10.0.0.2:80 for none");
    LOAD(TUNNELLED("'protocol': 'NONE', 'port': 15001"), "");
    assert_string_equal(inbound("10.0.0.2:80", NULL), "503");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MESH_TEST(unknown_and_host_network_addresses_pass_through),
        MESH_TEST(a_pod_is_reached_by_its_protocol_healthy_or_not),
        MESH_TEST(of_workloads_with_one_ip_a_pod_wins_and_then_hbone),
        MESH_TEST(a_service_maps_the_port_unless_the_endpoint_does),
        MESH_TEST(an_endpoint_without_the_named_port_is_never_chosen),
        MESH_TEST(a_service_that_cannot_serve_is_not_passed_through),
        MESH_TEST(a_service_waypoint_gets_the_vip_even_for_passthrough),
        MESH_TEST(a_workload_waypoint_serves_only_traffic_to_the_pod_ip),
        MESH_TEST(an_unknown_waypoint_is_never_bypassed),
        MESH_TEST(a_waypoint_with_an_application_tunnel_needs_no_service_port),
        MESH_TEST(weighted_waypoints_override_the_plain_one),
        MESH_TEST(strict_locality_fails_and_failover_takes_the_longest_match),
        MESH_TEST(capacity_sets_the_share_and_the_rest_are_retries),
        MESH_TEST(capacity_holds_in_a_service_too_large_to_scan),
        MESH_TEST(another_network_is_reached_by_double_hbone),
        MESH_TEST(a_remote_waypoint_answers_for_its_own_service),
        MESH_TEST(the_family_follows_the_destination_where_the_service_allows),
        MESH_TEST(endpoints_that_cannot_be_dialled_keep_no_other_out),
        MESH_TEST(an_endpoint_with_only_a_hostname_is_left_to_resolve),
        MESH_TEST(the_proxys_own_ports_on_loopback_are_refused),
        MESH_TEST(claims_to_an_address_are_ranked),
        MESH_TEST(a_passthrough_range_does_not_take_a_pod_out_of_the_mesh),
        MESH_TEST(nothing_goes_to_a_mesh_range_in_plaintext),
        MESH_TEST(a_plan_explains_itself_and_outlives_the_mesh),
        MESH_TEST(a_missed_lookup_is_named_for_on_demand_xds),
        MESH_TEST(balancing_agrees_with_a_naive_model_through_updates),
        MESH_TEST(an_authority_must_be_this_pod_and_a_legal_port),
        MESH_TEST(a_hostname_authority_is_mapped_to_the_target_port),
        MESH_TEST(a_sandwiched_waypoint_accepts_only_what_it_guards),
        MESH_TEST(an_application_tunnel_replaces_the_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
