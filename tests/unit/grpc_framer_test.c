#include "grpc/grpc_framer.h"

#include "base/buffer.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Feeds `wire` in parts of `step` bytes, and writes each message to `out` with a "|" after it. */
static enum grpc_framing feed(struct grpc_framer *framer, const char *wire, size_t length,
                              size_t step, struct buffer *out)
{
    for (size_t at = 0; at < length; at += step) {
        CBS input, piece;
        CBS_init(&input, (const uint8_t *)wire + at, MIN(step, length - at));
        enum grpc_framing framing;
        while ((framing = grpc_framer_next(framer, &input, &piece)) != GRPC_FRAMING_NEED_MORE) {
            if (framing != GRPC_FRAMING_PIECE && framing != GRPC_FRAMING_LAST_PIECE)
                return framing;
            buffer_append(out, CBS_data(&piece), CBS_len(&piece));
            buffer_append_text(out, framing == GRPC_FRAMING_LAST_PIECE ? "|" : "");
        }
        assert_int_equal(CBS_len(&input), 0);
    }
    return GRPC_FRAMING_NEED_MORE;
}

static void messages_are_found_however_the_bytes_are_split(UNUSED void **state)
{
    static const char wire[] = "\0\0\0\0\5first\0\0\0\0\0\0\0\0\0\6second\0\0\0\0\0";
    for (size_t step = 1; step < sizeof wire; step++) {
        struct grpc_framer framer = {.most_bytes = 6};
        struct buffer out = {0};
        assert_int_equal(feed(&framer, wire, sizeof wire - 1, step, &out), GRPC_FRAMING_NEED_MORE);
        assert_string_equal((char *)out.data, "first||second||");
        assert_true(grpc_framer_is_between_messages(&framer));
        buffer_free(&out);
    }
}

static void a_truncated_message_is_noticed(UNUSED void **state)
{
    static const char wire[] = "\0\0\0\0\5first";
    for (size_t length = 1; length < sizeof wire - 1; length++) {
        struct grpc_framer framer = {.most_bytes = 5};
        struct buffer out = {0};
        assert_int_equal(feed(&framer, wire, length, length, &out), GRPC_FRAMING_NEED_MORE);
        assert_false(grpc_framer_is_between_messages(&framer));
        buffer_free(&out);
    }
}

static void a_bad_prefix_is_refused_before_any_payload(UNUSED void **state)
{
    static const struct {
        const char *prefix;
        enum grpc_framing expected;
    } cases[] = {
        {"\0\0\1\0\0", GRPC_FRAMING_NEED_MORE},
        {"\0\0\1\0\1", GRPC_FRAMING_TOO_LARGE},
        {"\0\xff\xff\xff\xff", GRPC_FRAMING_TOO_LARGE},
        {"\1\0\0\0\1", GRPC_FRAMING_COMPRESSED},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct grpc_framer framer = {.most_bytes = 65536};
        struct buffer out = {0};
        assert_int_equal(feed(&framer, cases[i].prefix, GRPC_PREFIX_BYTES, 1, &out),
                         cases[i].expected);
        assert_int_equal(out.length, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_are_found_however_the_bytes_are_split),
        cmocka_unit_test(a_truncated_message_is_noticed),
        cmocka_unit_test(a_bad_prefix_is_refused_before_any_payload),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
