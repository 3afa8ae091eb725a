#include "source/xds/xds_reader.h"

#include "base/dice.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* Three resources, unknown fields of each wire type, the type, the nonce and a removal. */
static const uint8_t sample[] = "\x12\4take"
                                "\x12\4hold"
                                "\x78\x80\1"
                                "\x79longlong"
                                "\x7d"
                                "word"
                                "\x12\5taken"
                                "\x22\4type"
                                "\x2a\5nonce"
                                "\x32\4gone";

static bool take_some(void *taken, const uint8_t *bytes, size_t length)
{
    return length > 0 && bytes[0] == 't' && buffer_append(taken, bytes, length);
}

static bool take_none(UNUSED void *context, UNUSED const uint8_t *bytes, UNUSED size_t length)
{
    return false;
}

static void only_declined_resources_are_held(UNUSED void **state)
{
    for (size_t step = 1; step < sizeof sample; step++) {
        struct xds_reader reader = {0};
        struct buffer taken = {0};
        struct error error;
        for (size_t at = 0; at < sizeof sample - 1; at += step)
            assert_true(xds_reader_feed(&reader, sample + at, MIN(step, sizeof sample - 1 - at),
                                        take_some, &taken, &error));
        assert_string_equal((char *)taken.data, "taketaken");
        Xds__Response *response = xds_reader_finish(&reader, &error);
        assert_non_null(response);
        assert_int_equal(response->n_resources, 1);
        assert_memory_equal(response->resources[0].data, "hold", 4);
        assert_string_equal(response->type_url, "type");
        assert_string_equal(response->nonce, "nonce");
        assert_string_equal(response->removed[0], "gone");
        xds__response__free_unpacked(response, NULL);
        buffer_free(&taken);
    }
}

static void an_oversized_field_is_refused_at_its_length(UNUSED void **state)
{
    struct xds_reader reader = {0};
    struct error error;
    static const uint8_t gibibyte[] = {0x12, 0x80, 0x80, 0x80, 0x80, 0x04};
    assert_false(xds_reader_feed(&reader, gibibyte, sizeof gibibyte, take_none, NULL, &error));
    assert_string_equal(error.text, "the response is over the limit of 200 MiB");
    xds_reader_clear(&reader);
}

static void damaged_responses_are_judged_as_protobuf_c_judges_them(UNUSED void **state)
{
    uint64_t dice = 1;
    unsigned accepted = 0, refused = 0;
    for (int round = 0; round < 20000; round++) {
        uint8_t bytes[sizeof sample];
        memcpy(bytes, sample, sizeof bytes);
        size_t length = dice_next(&dice) % sizeof bytes;
        bytes[dice_next(&dice) % sizeof bytes] = (uint8_t)dice_next(&dice);
        size_t split = dice_next(&dice) % (length + 1);

        struct xds_reader reader = {0};
        struct error error;
        bool fed = xds_reader_feed(&reader, bytes, split, take_none, NULL, &error) &&
                   xds_reader_feed(&reader, bytes + split, length - split, take_none, NULL, &error);
        Xds__Response *ours = fed ? xds_reader_finish(&reader, &error) : NULL;
        Xds__Response *whole = xds__response__unpack(NULL, length, bytes);
        assert_int_equal(ours != NULL, whole != NULL);
        if (ours)
            assert_int_equal(xds__response__get_packed_size(ours),
                             xds__response__get_packed_size(whole));
        ours ? accepted++ : refused++;
        xds_reader_clear(&reader);
        protobuf_c_message_free_unpacked((ProtobufCMessage *)ours, NULL);
        protobuf_c_message_free_unpacked((ProtobufCMessage *)whole, NULL);
    }
    assert_true(accepted > 1000 && refused > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_declined_resources_are_held),
        cmocka_unit_test(an_oversized_field_is_refused_at_its_length),
        cmocka_unit_test(damaged_responses_are_judged_as_protobuf_c_judges_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
