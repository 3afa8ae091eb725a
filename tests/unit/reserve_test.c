#include "base/dice.h"
#include "base/reserve.h"
#include "tls/tls_context.h"
#include "unit.h"

#include <openssl/mem.h>
#include <stdlib.h>

enum {
    RESERVE_BYTES = MIB,
    SLOTS = 64,
};

static void assert_filled(const uint8_t *bytes, size_t length, uint8_t value)
{
    for (size_t i = 0; i < length; i++)
        if (bytes[i] != value)
            fail_msg("byte %zu of %zu is %u, not %u", i, length, bytes[i], value);
}

static void pieces_never_overlap_and_all_come_back(UNUSED void **state)
{
    uint64_t dice = 1;
    uint8_t *pieces[SLOTS] = {0};
    size_t lengths[SLOTS] = {0};
    unsigned refusals = 0;
    for (int step = 0; step < 3000; step++) {
        uint8_t slot = dice_next(&dice) % SLOTS;
        assert_filled(pieces[slot], lengths[slot], slot);
        reserve_free(pieces[slot]);
        size_t length = dice_next(&dice) % (step % 4 ? 200 : 100 * KIB);
        pieces[slot] = reserve_take(length);
        lengths[slot] = pieces[slot] ? length : 0;
        refusals += !pieces[slot];
        if (!pieces[slot])
            continue;
        assert_true(reserve_owns(pieces[slot]));
        assert_int_equal((uintptr_t)pieces[slot] % _Alignof(max_align_t), 0);
        assert_in_range(reserve_usable_size(pieces[slot]), length, RESERVE_BYTES);
        assert_in_range(reserve_used_bytes(), length, RESERVE_BYTES);
        memset(pieces[slot], slot, length);
    }
    assert_in_range(refusals, 1, 1000);
    for (size_t slot = 0; slot < SLOTS; slot++)
        reserve_free(pieces[slot]);
    assert_int_equal(reserve_used_bytes(), 0);

    void *whole = reserve_take(RESERVE_BYTES - 100);
    assert_non_null(whole);
    assert_null(reserve_take(1));
    reserve_free(whole);
}

static void too_much_is_refused(UNUSED void **state)
{
    assert_null(reserve_take(RESERVE_BYTES - 1));
    assert_null(reserve_take(RESERVE_BYTES));
    assert_null(reserve_take(SIZE_MAX));
    assert_int_equal(reserve_used_bytes(), 0);
}

static void resizing_moves_a_piece_back_to_the_heap(UNUSED void **state)
{
    for (size_t length = 10; length <= 10000; length *= 10) {
        uint8_t *piece = memset(reserve_take(1000), 7, 1000);
        uint8_t *moved = reserve_realloc(piece, length);
        assert_false(reserve_owns(moved));
        assert_int_equal(reserve_used_bytes(), 0);
        assert_filled(moved, MIN(length, 1000), 7);
        assert_null(reserve_realloc(moved, 0));
    }
}

/* The daemon frees for BoringSSL, and so must wipe for it. A piece can be read once it is free. */
static void what_boringssl_frees_is_wiped(UNUSED void **state)
{
    assert_true(tls_start((struct tls_options){"", "", false}, &(struct error){0}));
    void *anchor = reserve_take(1); /* or the whole reserve would be cleared */
    uint8_t *secret = memset(reserve_take(100), 7, 100);
    OPENSSL_free(secret);
    assert_filled(secret, 100, 0);
    reserve_free(anchor);
    assert_int_equal(reserve_used_bytes(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_never_overlap_and_all_come_back),
        cmocka_unit_test(what_boringssl_frees_is_wiped),
        cmocka_unit_test(too_much_is_refused),
        cmocka_unit_test(resizing_moves_a_piece_back_to_the_heap),
    };
    if (!reserve_start(RESERVE_BYTES, &(struct error){0}))
        return EXIT_FAILURE;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
