#include "proxy/outbound/socks5_message.h"
#include "unit.h"

static CBS input;
static struct socks5_target target;

static CBS *given(const char *bytes, size_t length)
{
    CBS_init(&input, (const uint8_t *)bytes, length);
    return &input;
}

#define GREETING(bytes) socks5_read_greeting(given(bytes, sizeof(bytes) - 1))
#define REQUEST(bytes) socks5_read_request(given(bytes, sizeof(bytes) - 1), &target)

static void greeting_must_offer_no_authentication(UNUSED void **state)
{
    assert_int_equal(GREETING("\5\2\2\0next"), SOCKS5_OK);
    assert_int_equal(CBS_len(&input), 4);
    assert_int_equal(GREETING(""), SOCKS5_NEED_MORE);
    assert_int_equal(GREETING("\5\2\0"), SOCKS5_NEED_MORE);
    assert_int_equal(GREETING("\5\1\2\0"), SOCKS5_NO_ACCEPTABLE_METHOD);
    assert_int_equal(GREETING("\4"), SOCKS5_NO_ACCEPTABLE_METHOD);
}

static void request_names_an_address_or_a_host(UNUSED void **state)
{
    assert_int_equal(REQUEST("\5\1\0\1\12\0\0\1\1\2payload"), SOCKS5_OK);
    assert_string_equal(address_text(&target.address).text, "10.0.0.1:258");
    assert_int_equal(CBS_len(&input), 7);
    assert_int_equal(REQUEST("\5\1\0\4\xfd\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1\0\1"), SOCKS5_OK);
    assert_string_equal(address_text(&target.address).text, "[fd00::1]:1");
    assert_int_equal(REQUEST("\5\1\0\3\3web\0\1"), SOCKS5_OK);
    assert_string_equal(target.hostname, "web");
    assert_int_equal(REQUEST("\5\1\0\3\3::2\0\1"), SOCKS5_OK);
    assert_string_equal(target.hostname, "");
    assert_string_equal(address_text(&target.address).text, "[::2]:1");
}

static void bad_request_gets_its_own_code(UNUSED void **state)
{
    assert_int_equal(REQUEST("\5\1\0\3\3web\0"), SOCKS5_NEED_MORE);
    assert_int_equal(REQUEST("\5\2\0\1"), SOCKS5_NOT_SUPPORTED);
    assert_int_equal(REQUEST("\4\1\0\1"), SOCKS5_NOT_SUPPORTED);
    assert_int_equal(REQUEST("\5\1\0\2"), SOCKS5_BAD_ADDRESS_TYPE);
    assert_int_equal(REQUEST("\5\1\0\3\0\0\1"), SOCKS5_HOST_UNREACHABLE);
    assert_int_equal(REQUEST("\5\1\0\3\3w\0b\0\1"), SOCKS5_HOST_UNREACHABLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(greeting_must_offer_no_authentication),
        cmocka_unit_test(request_names_an_address_or_a_host),
        cmocka_unit_test(bad_request_gets_its_own_code),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
