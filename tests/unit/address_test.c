#include "base/address.h"
#include "test_mesh.h"
#include "unit.h"

static void addresses_are_written_in_one_form(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"0.0.0.0:0", "0.0.0.0:0"},
        {"255.100.10.9:65535", "255.100.10.9:65535"},
        {"[FD00:0::01]:0080", "[fd00::1]:80"},
        {"[::ffff:10.0.0.1]:1", "10.0.0.1:1"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        union socket_address name;
        struct address address = test_address(cases[i][0]);
        assert_string_equal(address_text(&address).text, cases[i][1]);
        assert_int_equal(address_to_socket(&address, &name),
                         cases[i][1][0] == '[' ? sizeof name.v6 : sizeof name.v4);
        struct address again = address_from_socket(&name);
        assert_true(address_equal(&address, &again));
    }
}

static void malformed_addresses_are_refused(UNUSED void **state)
{
    static const char *const cases[] = {
        "",           ":80",        "1.1.1.1", "1.1.1.1:",    "1.1.1.1:65536",
        "1.1.1.1:+1", "1.1.1.1: 1", "1.1.1:1", "010.1.1.1:1", "1.1.1.1:18446744073709551617",
        "::1:80",     "[::1:80",    "[]:80",   "[::1%lo]:80", "web:80",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        if (address_parse(cases[i], &(struct address){0}))
            fail_msg("accepted \"%s\"", cases[i]);
}

static void host_must_fit(UNUSED void **state)
{
    char host[4];
    uint16_t port;
    assert_true(address_split("web:80", host, sizeof host, &port));
    assert_string_equal(host, "web");
    assert_int_equal(port, 80);
    assert_false(address_split("webs:80", host, sizeof host, &port));
}

static void loopback_is_known_in_both_families(UNUSED void **state)
{
    static const char *const cases[] = {"127.9.9.9", "128.0.0.1", "::1", "::127.0.0.1"};
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct ip ip = test_ip(cases[i]);
        assert_int_equal(ip_is_loopback(&ip), i % 2 == 0);
    }
}

static void ranges_end_at_their_bit_and_their_family(UNUSED void **state)
{
    static const char *const cases[][4] = {
        /* As given, as written, inside, outside. */
        {"10.0.0.0/9", "10.0.0.0/9", "10.127.255.255", "10.128.0.0"},
        {"10.0.0.1", "10.0.0.1/32", "10.0.0.1", "10.0.0.0"},
        {"0.0.0.0/0", "0.0.0.0/0", "255.0.0.1", "fd00::1"},
        {"::/0", "::/0", "fd00::1", "10.0.0.1"},
        {"fd00::/127", "fd00::/127", "fd00::1", "fd00::2"},
        {"::ffff:10.0.0.0/104", "10.0.0.0/8", "10.1.1.1", "11.0.0.0"},
    };
    struct cidr range;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct ip inside = test_ip(cases[i][2]);
        struct ip outside = test_ip(cases[i][3]);
        assert_true(cidr_parse(cases[i][0], &range));
        assert_string_equal(cidr_text(&range).text, cases[i][1]);
        assert_true(cidr_contains(&range, &inside));
        assert_false(cidr_contains(&range, &outside));
    }
    static const char *const bad[] = {"/8", "1.0.0.0/", "1.0.0.0/33", "::/129",
                                      "::ffff:1.0.0.0/95"};
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_false(cidr_parse(bad[i], &range));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_written_in_one_form),
        cmocka_unit_test(malformed_addresses_are_refused),
        cmocka_unit_test(host_must_fit),
        cmocka_unit_test(loopback_is_known_in_both_families),
        cmocka_unit_test(ranges_end_at_their_bit_and_their_family),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
