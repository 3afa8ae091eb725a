#include "proxy/inbound/proxy_protocol.h"
#include "test_mesh.h"
#include "unit.h"

#define HEADER(rest) "\r\n\r\n\0\r\nQUIT\n\x21" rest, 13 + sizeof(rest) - 1
#define ZEROS "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"

/* Any less room than the header needs gives none. */
static void assert_header(const char *from, const char *to, const char *expected, size_t length)
{
    uint8_t out[128];
    struct address source = test_address(from);
    struct address destination = test_address(to);
    for (size_t size = 0; size < length; size++)
        assert_int_equal(proxy_protocol_header(out, size, &source, &destination, "id"), 0);
    assert_int_equal(proxy_protocol_header(out, length, &source, &destination, "id"), length);
    assert_memory_equal(out, expected, length);
}

static void header_holds_both_ends_and_the_identity(UNUSED void **state)
{
    assert_header("1.2.3.4:258", "5.6.7.8:3",
                  HEADER("\x11\0\x11\1\2\3\4\5\6\7\10\1\2\0\3\xd0\0\2id"));
    assert_header("[::1]:258", "[::2]:3",
                  HEADER("\x21\0\x29" ZEROS "\1" ZEROS "\2\1\2\0\3\xd0\0\2id"));
}

static void mixed_families_give_only_the_identity(UNUSED void **state)
{
    assert_header("1.2.3.4:1", "[::2]:3", HEADER("\x01\0\5\xd0\0\2id"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(header_holds_both_ends_and_the_identity),
        cmocka_unit_test(mixed_families_give_only_the_identity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
