#include "base/dice.h"
#include "mesh/authz/authz.h"
#include "test_mesh.h"
#include "unit.h"

#define CART "spiffe://cluster.local/ns/shop/sa/cart"
#define POLICY(name, action, rules, more)                                                          \
    "{'name': '" name "', 'namespace': 'shop', 'scope': 'Namespace', 'action': '" action           \
    "', 'rules': " rules more "}"
#define DRY ", 'dryRun': true"
#define LOAD(policies)                                                                             \
    TEST_MESH("{'workloads': [{'name': 'db', 'namespace': 'shop'}], 'policies': [%s]}", policies)

static struct authz_verdict verdict_for(const char *identity)
{
    struct authz_query query = {.identity = identity,
                                .source = test_ip("10.0.0.1"),
                                .destination = test_address("10.0.0.2:80")};
    return authz_check(test_mesh(), test_workload("db"), &query, 0);
}

static void a_deny_beats_an_allow_and_is_named(void **state UNUSED)
{
    LOAD(POLICY("yes", "Allow", "[[]]", "") "," POLICY(
        "no", "Deny", "[[[{}]], [[{'namespaces': [{'Exact': 'shop'}]}]]]", ""));
    struct authz_verdict verdict = verdict_for(CART);
    assert_int_equal(verdict.result, AUTHZ_DENY);
    assert_int_equal(verdict.rule, 1);
    struct error error;
    authz_describe(test_mesh(), &verdict, &error);
    assert_string_equal(error.text,
                        "connection closed due to policy rejection: explicitly denied by: shop/no");
    verdict = verdict_for("spiffe://cluster.local/ns/bank/sa/cart");
    assert_int_equal(verdict.result, AUTHZ_ALLOW);
    assert_string_equal(verdict.policy, "shop/yes");
}

static void no_rules_match_nothing_and_an_empty_rule_everything(void **state UNUSED)
{
    LOAD("");
    assert_int_equal(verdict_for(NULL).result, AUTHZ_ALLOW);
    LOAD(POLICY("p", "Allow", "[[]]", ""));
    assert_int_equal(verdict_for(NULL).result, AUTHZ_ALLOW);
    LOAD(POLICY("p", "Allow", "[]", ""));
    struct authz_verdict verdict = verdict_for(CART);
    assert_int_equal(verdict.result, AUTHZ_DENY);
    struct error error;
    authz_describe(test_mesh(), &verdict, &error);
    assert_text_has(error.text, "allow policies exist, but none allowed");
}

static void dry_run_policies_only_report(void **state UNUSED)
{
    LOAD(POLICY("p", "Deny", "[[]]", DRY));
    assert_int_equal(verdict_for(CART).result, AUTHZ_ALLOW);
    assert_string_equal(verdict_for(CART).dry_run_denier, "shop/p");
    assert_string_equal(verdict_for(CART).dry_run_policy, "shop/p");
    LOAD(POLICY("p", "Allow", "[]", DRY));
    assert_int_equal(verdict_for(CART).result, AUTHZ_ALLOW);
    assert_string_equal(verdict_for(CART).dry_run_denier, "shop/p");
    LOAD(POLICY("p", "Allow", "[[]]", DRY) "," POLICY("q", "Allow", "[]", ""));
    assert_int_equal(verdict_for(CART).result, AUTHZ_DENY);
    assert_null(verdict_for(CART).dry_run_denier);
}

static void strict_mutual_tls_refuses_only_plaintext(void **state UNUSED)
{
    LOAD(POLICY("strict", "Deny", "[[[{'notPrincipals': [{'Presence': []}]}]]]", ""));
    assert_int_equal(verdict_for(NULL).result, AUTHZ_DENY);
    assert_int_equal(verdict_for(CART).result, AUTHZ_ALLOW);
}

/* The model knows, for each entry below, which of these connections it matches, one bit each. */
static const struct {
    const char *identity;
    const char *source;
    const char *destination;
} connections[] = {
    {CART, "10.0.0.1", "10.0.0.2:80"},
    {"spiffe://other.org/ns/shop/sa/cart", "::ffff:10.1.0.1", "10.0.0.2:81"},
    {"spiffe://cluster.local/ns/shopping/sa/car", "fd00::1", "[fd00::2]:80"},
    {NULL, "192.0.2.1", "10.0.0.3:443"},
};

static const struct entry {
    const char *field;
    const char *twin;
    const char *json[5];
    unsigned matches[5];
} entries[] = {
    {"namespaces",
     "notNamespaces",
     {"{'Exact': 'shop'}", "{'Prefix': 'shop'}", "{'Suffix': 'ing'}", "{'Presence': []}",
      "{'Exact': ''}"},
     {3, 7, 4, 7, 8}},
    {"principals",
     "notPrincipals",
     {"{'Exact': 'cluster.local/ns/shop/sa/cart'}", "{'Prefix': ''}", "{'Suffix': '/cart'}",
      "{'Presence': []}", "{'Prefix': 'Cluster'}"},
     {1, 7, 3, 7, 0}},
    {"sourceIps",
     "notSourceIps",
     {"'10.0.0.0/8'", "'10.0.0.0/16'", "'0.0.0.0/0'", "'::/0'", "'192.0.2.1'"},
     {3, 1, 11, 4, 8}},
    {"destinationIps",
     "notDestinationIps",
     {"'10.0.0.2'", "'10.0.0.2/31'", "'fd00::/8'", "'10.0.0.1'", "'10.0.0.3'"},
     {3, 11, 4, 0, 8}},
    {"destinationPorts", "notDestinationPorts", {"80", "81", "443", "0", "65535"}, {5, 2, 8, 0, 0}},
    {"serviceAccounts",
     "notServiceAccounts",
     {"{'namespace': 'shop', 'serviceAccount': 'cart'}",
      "{'namespace': 'shop', 'serviceAccount': 'car'}",
      "{'namespace': 'shopping', 'serviceAccount': 'car'}",
      "{'namespace': '', 'serviceAccount': ''}",
      "{'namespace': 'shopping', 'serviceAccount': 'cart'}"},
     {3, 0, 4, 0, 0}},
};

enum {
    EVERY_CONNECTION = 15
};

static uint64_t dice = 11;

static size_t below(size_t limit)
{
    return dice_next(&dice) % limit;
}

/* Each of these appends a random part to `list`, and returns the connections that it matches. */
static unsigned random_match(json_t *list)
{
    json_t *match = json_object();
    json_array_append_new(list, match);
    unsigned matches = EVERY_CONNECTION;
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(entries); i++) {
        if (below(7) != 0)
            continue;
        const struct entry *entry = &entries[i / 2];
        json_t *values = json_array();
        unsigned any = 0;
        for (size_t count = 1 + below(2); count > 0; count--) {
            size_t pick = below(ARRAY_LENGTH(entry->json));
            json_t *one = test_json("[%s]", entry->json[pick]);
            json_array_extend(values, one);
            json_decref(one);
            any |= entry->matches[pick];
        }
        json_object_set_new(match, i % 2 ? entry->twin : entry->field, values);
        matches &= i % 2 ? ~any : any;
    }
    return json_object_size(match) > 0 ? matches : 0;
}

static unsigned random_rule(json_t *list)
{
    json_t *rule = json_array();
    json_array_append_new(list, rule);
    unsigned all = EVERY_CONNECTION;
    for (size_t clauses = below(4); clauses > 0; clauses--) {
        json_t *clause = json_array();
        json_array_append_new(rule, clause);
        size_t count = below(4);
        unsigned any = count == 0 ? EVERY_CONNECTION : 0;
        for (; count > 0; count--)
            any |= random_match(clause);
        all &= any;
    }
    return all;
}

static unsigned random_policies(json_t *list, json_t *listed)
{
    const char *scopes[] = {"Global", "Namespace", "WorkloadSelector"};
    unsigned denied = 0;
    unsigned allowed = 0;
    bool has_allow = false;
    for (size_t number = below(5); number > 0; number--) {
        size_t scope = below(3);
        bool own_namespace = below(3) != 0;
        bool deny = below(3) == 0;
        bool dry_run = below(6) == 0;
        bool is_listed = below(2);
        const char *namespace = own_namespace ? "shop" : "bank";
        json_t *policy = test_json("{'name': '%zu', 'namespace': '%s', 'scope': '%s', 'action': "
                                   "'%s', 'dryRun': %s, 'rules': []}",
                                   number, namespace, scopes[scope], deny ? "Deny" : "Allow",
                                   dry_run ? "true" : "false");
        json_array_append_new(list, policy);
        if (is_listed)
            json_array_append_new(listed, json_sprintf("%s/%zu", namespace, number));
        unsigned matches = 0;
        for (size_t rules = below(3); rules > 0; rules--)
            matches |= random_rule(json_object_get(policy, "rules"));
        if (!dry_run && (scope == 0 || (scope == 1 && own_namespace) || is_listed)) {
            *(deny ? &denied : &allowed) |= matches;
            has_allow |= !deny;
        }
    }
    return (has_allow ? allowed : EVERY_CONNECTION) & ~denied;
}

static void random_policies_agree_with_a_naive_model(void **state UNUSED)
{
    size_t mixed = 0;
    for (int round = 0; round < 1000; round++) {
        json_t *policies = json_array();
        json_t *listed = json_array();
        unsigned expected = random_policies(policies, listed);
        test_mesh_load(json_pack("{so s[{ss ss so}]}", "policies", policies, "workloads", "name",
                                 "db", "namespace", "shop", "authorizationPolicies", listed));
        for (size_t i = 0; i < ARRAY_LENGTH(connections); i++) {
            struct authz_query query = {.identity = connections[i].identity,
                                        .source = test_ip(connections[i].source),
                                        .destination = test_address(connections[i].destination)};
            assert_int_equal(authz_check(test_mesh(), test_workload("db"), &query, 0).result,
                             expected >> i & 1 ? AUTHZ_ALLOW : AUTHZ_DENY);
        }
        mixed += expected != 0 && expected != EVERY_CONNECTION;
    }
    assert_true(mixed > 100); /* or the rounds would prove little */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MESH_TEST(a_deny_beats_an_allow_and_is_named),
        MESH_TEST(no_rules_match_nothing_and_an_empty_rule_everything),
        MESH_TEST(dry_run_policies_only_report),
        MESH_TEST(strict_mutual_tls_refuses_only_plaintext),
        MESH_TEST(random_policies_agree_with_a_naive_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
