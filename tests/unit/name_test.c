#include "base/dice.h"
#include "base/hash_index.h"
#include "base/name.h"
#include "base/prelude.h"
#include "unit.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

static void equal_text_is_one_name_while_anyone_holds_it(void **state UNUSED)
{
    char text[] = "shop";
    const char *first = name_intern(text);
    text[0] = 'c';
    const char *other = name_intern(text);
    assert_ptr_equal(name_ref(first), first);
    name_unref(first);
    assert_string_equal(first, "shop");
    assert_string_equal(other, "chop");
    assert_ptr_equal(name_intern("shop"), first);
    assert_ptr_equal(name_intern(""), name_intern(""));
    assert_null(name_ref(NULL));
    name_unref(first);
    name_unref(first);
    name_unref(other);
    name_unref(NULL);
}

static void *churn(void *mismatches)
{
    for (int i = 0; i < 20000; i++) {
        char text[] = {(char)('a' + i % 3), 0};
        const char *first = name_intern(text);
        const char *second = name_intern(text);
        *(int *)mismatches += first != second || strcmp(first, text) != 0;
        name_unref(first);
        name_unref(second);
    }
    return NULL;
}

static void threads_race_to_make_and_drop_the_same_names(void **state UNUSED)
{
    pthread_t threads[3];
    int mismatches[3] = {0};
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, &mismatches[i]), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(threads); i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(mismatches[i], 0);
    }
}

static bool index_holds(const struct hash_index *index, uint32_t hash, const void *item)
{
    const void *found;
    for (size_t at = 0; (found = hash_index_find(index, hash, &at));) {
        if (found == item)
            return true;
    }
    return false;
}

/* Few distinct hashes in two shards, so that probes collide and wrap around. */
static void the_index_agrees_with_a_plain_array(void **state UNUSED)
{
    static struct hash_index index;
    bool present[200] = {0};
    uint32_t hashes[ARRAY_LENGTH(present)];
    uint64_t dice = 1;
    for (size_t i = 0; i < ARRAY_LENGTH(present); i++)
        hashes[i] = (uint32_t)dice_next(&dice) & 0xf8000001;
    for (int step = 0; step < 3000; step++) {
        size_t pick = dice_next(&dice) % ARRAY_LENGTH(present);
        if (present[pick])
            hash_index_remove(&index, hashes[pick], &present[pick]);
        else
            assert_true(hash_index_add(&index, hashes[pick], &present[pick]));
        present[pick] = !present[pick];

        size_t count = 0;
        for (size_t i = 0; i < ARRAY_LENGTH(present); i++) {
            assert_int_equal(index_holds(&index, hashes[i], &present[i]), present[i]);
            count += present[i];
        }
        assert_int_equal(index.count, count);
        for (size_t at = 0; hash_index_each(&index, &at);)
            count--;
        assert_int_equal(count, 0);
    }
    hash_index_clear(&index);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_text_is_one_name_while_anyone_holds_it),
        cmocka_unit_test(threads_race_to_make_and_drop_the_same_names),
        cmocka_unit_test(the_index_agrees_with_a_plain_array),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
