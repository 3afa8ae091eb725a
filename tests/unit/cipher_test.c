/* The second engine, held equal to BoringSSL. */
#include "base/dice.h"
#include "tls/record.h"
#include "tls/tls_context.h"
#include "unit.h"

enum {
    /* The library's widest loop takes 48 blocks, so twice that meets every kind of tail. */
    LENGTHS_IN_A_ROW = 2 * 48 * 16,
    MOST_SHIFT = 64,
    ROOM = RECORD_MOST_BODY + 2 * MOST_SHIFT,
    UNTOUCHED = 0xa5,
};

static const uint16_t GCM_SUITES[] = {0x1301, 0x1302};
static uint64_t dice = 1;
static struct cipher first;
static struct cipher second;
static uint8_t nonce[CIPHER_NONCE];
static uint8_t header[CIPHER_HEADER];
static uint8_t plain[ROOM];
static uint8_t expected[ROOM];
static uint8_t sealed[ROOM];
static uint8_t opened[ROOM];

static void fill(uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)dice_next(&dice);
}

static void set_keys(uint16_t suite)
{
    uint8_t key[CIPHER_MOST_KEY];
    fill(key, sizeof key);
    fill(plain, sizeof plain);
    assert_false(cipher_use_second_engine(false));
    assert_true(cipher_set_key(&first, cipher_suite_find(suite), key));
    if (!cipher_use_second_engine(true)) {
        print_message("this build or this processor has no second engine\n");
        skip();
    }
    assert_true(cipher_set_key(&second, cipher_suite_find(suite), key));
}

static int wipe_keys(UNUSED void **state)
{
    cipher_wipe(&first);
    cipher_wipe(&second);
    return 0;
}

/* The sanitizers do not see the library's stores, so the bytes around the output are compared too.
 */
static void assert_equal_at(size_t length)
{
    size_t from = dice_next(&dice) % MOST_SHIFT;
    size_t to = dice_next(&dice) % MOST_SHIFT;
    uint8_t type = (uint8_t)dice_next(&dice);
    fill(nonce, sizeof nonce);
    fill(header, sizeof header);
    memset(expected, UNTOUCHED, ROOM);
    memset(sealed, UNTOUCHED, ROOM);
    assert_true(cipher_seal(&first, nonce, header, plain + from, length, type, expected + to));
    assert_true(cipher_seal(&second, nonce, header, plain + from, length, type, sealed + to));
    assert_memory_equal(sealed, expected, ROOM);

    memset(expected, UNTOUCHED, ROOM);
    memset(opened, UNTOUCHED, ROOM);
    memcpy(expected + from, plain + from, length);
    expected[from + length] = type;
    assert_true(
        cipher_open(&second, nonce, header, sealed + to, length + 1 + CIPHER_TAG, opened + from));
    assert_memory_equal(opened, expected, ROOM);
}

static void both_engines_give_the_same_bytes(UNUSED void **state)
{
    for (size_t i = 0; i < ARRAY_LENGTH(GCM_SUITES); i++) {
        set_keys(GCM_SUITES[i]);
        for (size_t step = 0; step < LENGTHS_IN_A_ROW; step++) {
            assert_equal_at(CIPHER_LONG_RECORD - 2 * CIPHER_TAG + step);
            assert_equal_at(RECORD_MOST_BODY - 1 - CIPHER_TAG - step);
            assert_equal_at(dice_next(&dice) % RECORD_MOST_PLAINTEXT);
        }
        assert_null(first.second.key);
        assert_non_null(second.second.key);
    }
}

static void a_changed_bit_is_refused_and_leaves_no_plaintext(UNUSED void **state)
{
    static const uint8_t zeros[RECORD_MOST_PLAINTEXT];
    size_t length = RECORD_MOST_PLAINTEXT + 1 + CIPHER_TAG;
    struct {
        uint8_t *bytes;
        size_t count;
    } parts[] = {{nonce, sizeof nonce},
                 {header, sizeof header},
                 {sealed, 1},
                 {sealed + RECORD_MOST_PLAINTEXT, 1 + CIPHER_TAG}};
    for (size_t i = 0; i < ARRAY_LENGTH(GCM_SUITES); i++) {
        set_keys(GCM_SUITES[i]);
        assert_true(cipher_seal(&first, nonce, header, plain, RECORD_MOST_PLAINTEXT, 1, sealed));
        for (size_t part = 0; part < ARRAY_LENGTH(parts); part++) {
            for (size_t bit = 0; bit < 8 * parts[part].count; bit++) {
                parts[part].bytes[bit / 8] ^= 1U << bit % 8;
                assert_false(cipher_open(&second, nonce, header, sealed, length, opened));
                assert_memory_equal(opened, zeros, sizeof zeros);
                parts[part].bytes[bit / 8] ^= 1U << bit % 8;
            }
        }
        assert_true(cipher_open(&second, nonce, header, sealed, length, opened));
        assert_non_null(second.second.key);
    }
}

static void short_records_and_chacha_stay_with_boringssl(UNUSED void **state)
{
    set_keys(GCM_SUITES[0]);
    assert_equal_at(CIPHER_LONG_RECORD / 2);
    assert_null(second.second.key);
    set_keys(0x1303);
    assert_equal_at(RECORD_MOST_PLAINTEXT);
    assert_null(second.second.key);
}

static void a_fips_policy_turns_it_off(UNUSED void **state)
{
    set_keys(GCM_SUITES[0]);
    const char *policies[] = {"fips-140-2", "fips-140-3", ""};
    for (size_t i = 0; i < ARRAY_LENGTH(policies); i++) {
        struct error error;
        assert_true(tls_start((struct tls_options){policies[i], "", false}, &error));
        assert_true(cipher_set_key(&second, cipher_suite_find(GCM_SUITES[0]), plain));
        assert_true(cipher_seal(&second, nonce, header, plain, RECORD_MOST_PLAINTEXT, 1, sealed));
        assert_int_equal(second.second.key != NULL, !*policies[i] && !tls_library_is_fips());
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_engines_give_the_same_bytes),
        cmocka_unit_test(a_changed_bit_is_refused_and_leaves_no_plaintext),
        cmocka_unit_test(short_records_and_chacha_stay_with_boringssl),
        cmocka_unit_test(a_fips_policy_turns_it_off),
    };
    return cmocka_run_group_tests(tests, NULL, wipe_keys);
}
