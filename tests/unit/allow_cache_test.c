#include "base/name.h"
#include "proxy/inbound/allow_cache.h"
#include "unit.h"

static void only_the_same_query_under_the_same_policies_hits(UNUSED void **state)
{
    struct allow_cache cache = {0};
    const char *other = name_intern("spiffe://td/ns/a/sa/other");
    struct authz_query query = {.identity = name_intern("spiffe://td/ns/a/sa/client")};
    assert_null(allow_cache_find(&cache, 0, &(struct authz_query){0}));
    assert_true(ip_parse("10.0.0.1", &query.source) &&
                address_parse("10.0.0.2:80", &query.destination));
    assert_null(allow_cache_find(&cache, 1, &query));
    allow_cache_add(&cache, &query, &(struct authz_verdict){.policy = "a/p"});
    assert_string_equal(allow_cache_find(&cache, 1, &query)->policy, "a/p");

    /* Each differs in one member, and falls in the same slot. */
    struct authz_query near[] = {query, query, query, query, query, query};
    near[0].identity = NULL;
    near[1].identity = other;
    near[2].source.bytes[14]++;
    near[3].destination.ip.bytes[15]++;
    near[4].destination.port += ALLOW_CACHE_SLOTS;
    near[5].application.ip.bytes[0]++;
    for (size_t i = 0; i < ARRAY_LENGTH(near); i++)
        assert_null(allow_cache_find(&cache, 1, &near[i]));

    assert_null(allow_cache_find(&cache, 2, &query));
    name_unref(query.identity);
    name_unref(other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_same_query_under_the_same_policies_hits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
