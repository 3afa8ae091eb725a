#include "base/prelude.h"
#include "mesh/identity.h"
#include "unit.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

static void the_parts_are_found(void **state UNUSED)
{
    const char uri[] = "spiffe://cluster.local/ns/shop/sa/cart-and-what-follows";
    struct identity_parts parts;
    assert_true(identity_parse(uri, strlen("spiffe://cluster.local/ns/shop/sa/cart"), &parts));
    assert_int_equal(parts.trust_domain_length, 13);
    assert_memory_equal(parts.trust_domain, "cluster.local", 13);
    assert_int_equal(parts.namespace_length, 4);
    assert_memory_equal(parts.namespace, "shop", 4);
    assert_int_equal(parts.service_account_length, 4);
    assert_memory_equal(parts.service_account, "cart", 4);
}

static void every_other_form_is_refused(void **state UNUSED)
{
    const char *bad[] = {
        "",
        "spiffe://",
        "spiffe://td",
        "spiffe:///ns/a/sa/b",
        "spiffe://td/ns//sa/b",
        "spiffe://td/ns/a/sa/",
        "spiffe://td/ns/a/sa/b/",
        "spiffe://td/",
        "spiffe://td/a//b",
        "spiffe://td/a/../b",
        "SPIFFE://td/ns/a/sa/b",
        "https://td/ns/a/sa/b",
        "spiffe://td/ns/a/sa/b c",
        "spiffe://td/ns/a/sa/b\n",
        "spiffe://td/ns/\xc3\xa9/sa/b",
        "spiffe://td/ns/a/sa/b?c",
        "spiffe://td/ns/a/sa/b#c",
        "spiffe://td/ns/a/sa/%62",
        "spiffe://td/ns/*/sa/b",
        "spiffe://td/ns/../sa/b",
        "spiffe://td/ns/a/sa/.",
        "spiffe://td/ns/a/sa/b:1",
        "spiffe://td:1/ns/a/sa/b",
        "spiffe://user@td/ns/a/sa/b",
    };
    struct identity_parts parts;
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_false(identity_parse(bad[i], strlen(bad[i]), &parts));
    const char with_nul[] = "spiffe://td/ns/a/sa/b\0c";
    assert_false(identity_parse(with_nul, sizeof with_nul - 1, &parts));

    char longest[IDENTITY_MOST_BYTES + 1];
    memset(longest, 'b', sizeof longest);
    memcpy(longest, with_nul, strlen(with_nul));
    assert_true(identity_parse(longest, IDENTITY_MOST_BYTES, &parts));
    assert_false(identity_parse(longest, IDENTITY_MOST_BYTES + 1, &parts));
}

static void other_shapes_have_no_namespace_or_account(void **state UNUSED)
{
    const char *good[] = {"spiffe://td/a", "spiffe://td/ns/a", "spiffe://td/ns/a/sa/b/c",
                          "spiffe://td/sa/b/ns/a"};
    for (size_t i = 0; i < ARRAY_LENGTH(good); i++) {
        struct identity_parts parts;
        assert_true(identity_parse(good[i], strlen(good[i]), &parts));
        assert_null(parts.namespace);
        assert_null(parts.service_account);
        assert_string_equal(trust_domain_of(good[i]).text, "td");
    }
}

static void what_istiod_can_issue_is_accepted(void **state UNUSED)
{
    const char *good[] = {"spiffe://Mesh.Example./ns/a-1/sa/b.c", "spiffe://t_d/ns/a/sa/..."};
    struct identity_parts parts;
    for (size_t i = 0; i < ARRAY_LENGTH(good); i++)
        assert_true(identity_parse(good[i], strlen(good[i]), &parts));
}

static void a_trust_domain_has_255_bytes_at_most(void **state UNUSED)
{
    for (int length = 255; length <= 256; length++) {
        char uri[300];
        struct identity_parts parts;
        snprintf(uri, sizeof uri, "spiffe://%0*d/ns/a/sa/b", length, 0);
        assert_int_equal(identity_parse(uri, strlen(uri), &parts), length == 255);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_parts_are_found),
        cmocka_unit_test(every_other_form_is_refused),
        cmocka_unit_test(other_shapes_have_no_namespace_or_account),
        cmocka_unit_test(what_istiod_can_issue_is_accepted),
        cmocka_unit_test(a_trust_domain_has_255_bytes_at_most),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
