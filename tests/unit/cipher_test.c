/* The second engine, held equal to BoringSSL. */
#include "base/dice.h"
#include "tls/record.h"
#include "tls/tls_context.h"
#include "unit.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    /* The library's widest loop takes 48 blocks, so twice that meets every kind of tail. */
    LENGTHS_IN_A_ROW = 2 * 48 * 16,
    MOST_SHIFT = 64,
    ROOM = RECORD_MOST_BODY + 2 * MOST_SHIFT,
    UNTOUCHED = 0xa5,
    CHACHA_SUITE = 0x1303,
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

static void need_second_engine(void)
{
    if (!cipher_use_second_engine(true)) {
        print_message("this build or this processor has no second engine\n");
        skip();
    }
}

static void set_keys(uint16_t suite_id)
{
    const struct cipher_suite *suite = cipher_suite_find(suite_id);
    uint8_t key[CIPHER_MOST_KEY];
    fill(key, sizeof key);
    fill(plain, sizeof plain);
    need_second_engine();
    assert_true(cipher_set_key(&first, suite, key) && cipher_set_key(&second, suite, key));
    cipher_add_second(&second, suite, key);
    assert_true(!first.second && second.second);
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
            assert_equal_at(step);
            assert_equal_at(RECORD_MOST_BODY - 1 - CIPHER_TAG - step);
            assert_equal_at(dice_next(&dice) % RECORD_MOST_PLAINTEXT);
        }
    }
}

/* Between two pages that may not be touched. */
static uint8_t *guarded_page(size_t page)
{
    uint8_t *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(pages + page, page, PROT_READ | PROT_WRITE), 0);
    return pages + page;
}

/* `text` has room for the type too. */
static void seal_and_open_at(uint8_t *text, uint8_t *record, size_t length, bool is_text_last)
{
    size_t size = length + 1 + CIPHER_TAG;
    assert_true(cipher_seal(&second, nonce, header, text + is_text_last, length, 1, record));
    assert_true(cipher_open(&second, nonce, header, record, size, text));
    *record ^= 1;
    assert_false(cipher_open(&second, nonce, header, record, size, text));
}

/* A peer chooses the length, down to a tag alone. AVX2 has no masks for a last part of a block. */
static void no_byte_beside_a_short_record_is_touched(UNUSED void **state)
{
    need_second_engine();
    size_t page = (size_t)getpagesize();
    uint8_t *text = guarded_page(page);
    uint8_t *record = guarded_page(page);
    for (size_t i = 0; i < ARRAY_LENGTH(GCM_SUITES); i++) {
        set_keys(GCM_SUITES[i]);
        uint8_t *last_tag = record + page - CIPHER_TAG;
        assert_false(cipher_open(&second, nonce, header, last_tag, CIPHER_TAG, text + page));
        for (size_t length = 0; length < LENGTHS_IN_A_ROW; length++) {
            seal_and_open_at(text, record, length, false);
            seal_and_open_at(text + page - 1 - length, last_tag - 1 - length, length, true);
        }
    }
    munmap(text - page, 3 * page);
    munmap(record - page, 3 * page);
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
    }
}

/* Sends `count` records from a layer to itself, and then as many under the next key. */
static bool is_carried_by_second(uint16_t suite_id, size_t length, int count)
{
    struct record_layer layer = {.suite = cipher_suite_find(suite_id)};
    fill(plain, sizeof plain);
    assert_true(record_keys_set(&layer.write, layer.suite, plain, 0));
    assert_true(record_keys_set(&layer.read, layer.suite, plain, 0));
    for (int i = 0; i < 2 * count; i++) {
        layer.update_owed = i == count;
        size_t consumed = 0;
        size_t produced = 0;
        size_t size = record_seal(&layer, plain, length, sealed);
        assert_int_equal(record_open(&layer, sealed, size, &consumed, opened, &produced,
                                     &(struct record_fault){0}),
                         RECORD_OK);
        assert_int_equal(produced, length);
        assert_memory_equal(opened, plain, length);
    }
    bool by_second = layer.write.cipher.second;
    assert_int_equal(layer.read.cipher.second != NULL, by_second);
    record_layer_wipe(&layer);
    return by_second;
}

static void it_takes_only_busy_keys_of_gcm(UNUSED void **state)
{
    need_second_engine();
    assert_true(is_carried_by_second(GCM_SUITES[0], RECORD_MOST_PLAINTEXT, 1));
    assert_true(is_carried_by_second(GCM_SUITES[1], CIPHER_LONG_RECORD, 1));
    assert_false(is_carried_by_second(GCM_SUITES[0], CIPHER_LONG_RECORD / 2, CIPHER_MANY_RECORDS));
    assert_true(is_carried_by_second(GCM_SUITES[0], 1, CIPHER_MANY_RECORDS + 1));
    assert_false(is_carried_by_second(CHACHA_SUITE, RECORD_MOST_PLAINTEXT, 1));
}

/* Or all workers would write to one cache line for each record. */
static void it_writes_to_no_global_word(UNUSED void **state)
{
    need_second_engine();
#ifdef HBONED_IPSEC_MB
    extern int imb_errno;
    if (ipsec_mb_version()[0] != '1') {
        print_message("this version stores only to clear an error, so it is linked unchanged\n");
        skip();
    }
    set_keys(GCM_SUITES[0]);
    imb_errno = 1;
    assert_equal_at(RECORD_MOST_PLAINTEXT);
    set_keys(GCM_SUITES[1]);
    assert_equal_at(RECORD_MOST_PLAINTEXT);
    assert_int_equal(imb_errno, 1);
#endif
}

static void a_fips_policy_turns_it_off(UNUSED void **state)
{
    need_second_engine();
    const char *policies[] = {"fips-140-2", "fips-140-3", ""};
    for (size_t i = 0; i < ARRAY_LENGTH(policies); i++) {
        struct error error;
        assert_true(tls_start((struct tls_options){policies[i], "", false}, &error));
        assert_int_equal(is_carried_by_second(GCM_SUITES[0], RECORD_MOST_PLAINTEXT, 1),
                         !*policies[i] && !tls_library_is_fips());
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_engines_give_the_same_bytes),
        cmocka_unit_test(no_byte_beside_a_short_record_is_touched),
        cmocka_unit_test(a_changed_bit_is_refused_and_leaves_no_plaintext),
        cmocka_unit_test(it_takes_only_busy_keys_of_gcm),
        cmocka_unit_test(it_writes_to_no_global_word),
        cmocka_unit_test(a_fips_policy_turns_it_off),
    };
    return cmocka_run_group_tests(tests, NULL, wipe_keys);
}
