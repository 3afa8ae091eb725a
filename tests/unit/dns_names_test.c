#include "mesh/route/dns_names.h"
#include "test_mesh.h"
#include "unit.h"

#define SERVICE(namespace, hostname, vips, more)                                                   \
    "{'name': 'x', 'namespace': '" namespace "', 'hostname': '" hostname "', 'ports': {}, "        \
                                             "'vips': [" vips "]" more "}"
#define WEB "web.shop.svc.cluster.local"
#define CLIENT "{'name': 'client', 'namespace': 'shop'}"
#define LOAD(services) TEST_MESH("{'workloads': [" CLIENT "], 'services': [%s]}", services)

static struct dns_names_answer answer;

/* "upstream", or the alias and the addresses. */
static const char *ask(struct dns_names_query query)
{
    static struct error text;
    query.client = test_workload("client");
    if (!dns_names_find(test_mesh(), &query, &answer))
        return "upstream";
    size_t used = (size_t)snprintf(text.text, sizeof text.text, "%s", answer.alias);
    for (size_t i = 0; i < MIN(answer.count, 4); i++)
        used += (size_t)sprintf(text.text + used, "%s%s", used ? " " : "",
                                ip_text(&answer.addresses[i]).text);
    return text.text;
}

#define A(asked, expected)                                                                         \
    assert_string_equal(ask((struct dns_names_query){.name = (asked), .v4 = true}), expected)
#define AAAA(asked, expected)                                                                      \
    assert_string_equal(ask((struct dns_names_query){.name = (asked)}), expected)

static void short_names_are_expanded_in_any_case(void **state UNUSED)
{
    LOAD(SERVICE("shop", WEB, "'10.9.0.1', 'far/10.8.0.1'",
                 "") "," SERVICE("shop", "a.b.shop.svc.cluster.local", "'10.9.0.2'", ""));
    const char *names[] = {"web", "web.", "web.shop", "web.shop.svc", WEB, WEB ".", "WEB.Shop.SVC"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        A(names[i], "10.9.0.1");
    A("a.b", "10.9.0.2");
    A("a.b.shop", "10.9.0.2");
    A("a.b.shop.svc", "10.9.0.2");
}

static void a_stripped_search_domain_gives_an_alias(void **state UNUSED)
{
    LOAD(SERVICE("shop", "example.com", "'10.9.0.1'", "") "," SERVICE("shop", WEB, "'10.9.0.2'",
                                                                      ""));
    A("Example.com.shop.svc.cluster.local.", "Example.com 10.9.0.1");
    A("example.com.cluster.local", "example.com 10.9.0.1");
    A("web.shop.shop.svc.cluster.local", "web.shop 10.9.0.2");
    AAAA("example.com.cluster.local", "");
    A("example.comcluster.local", "upstream");
    struct dns_names_query query = {.name = "example.com.corp",
                                    .v4 = true,
                                    .search_domain_count = 1,
                                    .search_domains = (const char *[]){"corp"}};
    assert_string_equal(ask(query), "example.com 10.9.0.1");
}

static void the_narrowest_wildcard_wins_and_gives_no_alias(void **state UNUSED)
{
    LOAD(SERVICE("shop", "*.wild.com", "'10.9.0.1'", "") "," SERVICE("shop", "*.b.wild.com",
                                                                     "'10.9.0.2'", ""));
    A("a.b.wild.com", "10.9.0.2");
    A("b.wild.com", "10.9.0.1");
    A("x.y.z.wild.com.svc.cluster.local", "10.9.0.1");
    A("wild.com", "upstream");
}

static void a_family_that_is_not_served_gives_an_empty_answer(void **state UNUSED)
{
    LOAD(SERVICE("shop", "both", "'10.9.0.1', 'fd09::1'", "") "," SERVICE(
        "shop", "four", "'10.9.0.2', 'fd09::2'", ", 'ipFamilies': 'IPv4'"));
    AAAA("both", "fd09::1");
    AAAA("four", "");
    test_mesh_options()->ipv6_enabled = false;
    AAAA("both", "");
}

static void a_headless_service_gives_its_healthy_endpoints(void **state UNUSED)
{
#define ENDPOINT                                                                                   \
    "{'name': '%d', 'namespace': 'shop', 'workloadIps': ['10.0.%d.%d', '10.1.0.1'], 'status': "    \
    "'%s', 'services': {'shop/" WEB "': {}}}"
    json_t *tree = test_json("{'workloads': [" CLIENT "], 'services': [" SERVICE(
        "shop", WEB, "", "") "," SERVICE("shop", "example.com", "", "") "]}");
    for (int i = 0; i < DNS_NAMES_MOST_ADDRESSES + 10; i++) {
        json_array_append_new(
            json_object_get(tree, "workloads"),
            test_json(ENDPOINT, i, i / 256, i % 256, i == 0 ? "Unhealthy" : "Healthy"));
        if (i == 1) {
            test_mesh_load(json_incref(tree));
            A("web", "10.0.0.1");
            A("example.com", "upstream");
        }
    }
    test_mesh_load(tree);
    ask((struct dns_names_query){.name = "web", .v4 = true});
    assert_int_equal(answer.count, DNS_NAMES_MOST_ADDRESSES);
    bool seen[1 << 16] = {true};
    for (size_t i = 0; i < answer.count; i++) {
        bool *entry = &seen[answer.addresses[i].bytes[14] << 8 | answer.addresses[i].bytes[15]];
        assert_false(*entry);
        *entry = true;
    }
}

static void answers_are_shuffled(void **state UNUSED)
{
    LOAD(SERVICE("shop", "two", "'10.9.0.1', '10.9.0.2'", ""));
    int in_order = 0;
    for (uint64_t dice = 0; dice < 100; dice++)
        in_order += strcmp(ask((struct dns_names_query){.name = "two", .v4 = true, .dice = dice}),
                           "10.9.0.1 10.9.0.2") == 0;
    assert_in_range(in_order, 35, 65);
}

static void ties_go_to_own_then_canonical_then_preferred_then_first(void **state UNUSED)
{
#define TWO SERVICE("a", "x.com", "'10.9.0.1'", "") "," SERVICE("b", "x.com", "'10.9.0.2'", "")
#define THREE TWO "," SERVICE("c", "x.com", "'10.9.0.3'", ", 'canonical': true")
    LOAD(TWO);
    A("x.com", "10.9.0.1");
    test_mesh_options()->preferred_service_namespace = "b";
    A("x.com", "10.9.0.2");
    LOAD(THREE);
    A("x.com", "10.9.0.3");
    LOAD(THREE "," SERVICE("shop", "x.com", "'10.9.0.4'", ", 'visibility': 'Namespace'"));
    A("x.com", "10.9.0.4");
}

static void everything_else_goes_upstream(void **state UNUSED)
{
    LOAD(SERVICE("bank", "x.com", "'10.9.0.1'", ", 'visibility': 'Namespace'"));
    char longest[300] = "";
    for (size_t length = 0; length < sizeof longest - 1; length++) {
        A(longest, "upstream");
        longest[length] = length % 2 ? '.' : 'a';
    }
    A("x.com", "upstream");
    A("..", "upstream");
    A("cluster.local", "upstream");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MESH_TEST(short_names_are_expanded_in_any_case),
        MESH_TEST(a_stripped_search_domain_gives_an_alias),
        MESH_TEST(the_narrowest_wildcard_wins_and_gives_no_alias),
        MESH_TEST(a_family_that_is_not_served_gives_an_empty_answer),
        MESH_TEST(a_headless_service_gives_its_healthy_endpoints),
        MESH_TEST(answers_are_shuffled),
        MESH_TEST(ties_go_to_own_then_canonical_then_preferred_then_first),
        MESH_TEST(everything_else_goes_upstream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
