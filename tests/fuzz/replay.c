/* Stands in for libFuzzer: runs a target on each file, and on seeded mutations of it. */
#include "../unit/unit.h"
#include "base/dice.h"
#include "base/file.h"
#include "fuzz.h"

enum {
    MUTATIONS = 40
};

static char **paths;

static void run_copy(const struct buffer *seed, size_t length, unsigned changes, uint64_t *dice)
{
    uint8_t *copy = malloc(length); /* of the exact size, so that a read past its end shows */
    assert_non_null(copy);
    memcpy(copy, seed->data, length);
    for (; changes > 0 && length > 0; changes--) {
        uint64_t bits = dice_next(dice);
        copy[(bits >> 8) % length] ^= 1U << bits % 8;
    }
    LLVMFuzzerTestOneInput(copy, length);
    free(copy);
}

static void seeds_and_their_mutations_hold(UNUSED void **state)
{
    assert_non_null(paths[0]);
    uint64_t dice = 1;
    for (char **path = paths; *path; path++) {
        struct buffer seed = {0};
        struct error error;
        if (!file_read(*path, MIB, &seed, &error))
            fail_msg("%s", error.text);
        run_copy(&seed, seed.length, 0, &dice);
        for (unsigned i = 0; i < MUTATIONS; i++)
            run_copy(&seed, i % 4 ? seed.length : dice_next(&dice) % (seed.length + 1), i % 4,
                     &dice);
        buffer_free(&seed);
    }
}

int main(UNUSED int count, char **arguments)
{
    paths = arguments + 1;
    const struct CMUnitTest tests[] = {
        {.name = basename(arguments[0]), .test_func = seeds_and_their_mutations_hold}};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
