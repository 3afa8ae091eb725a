#include "source/backoff.h"

#include "base/dice.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void delays_double_from_20_ms_to_15_s_and_spread_over_the_upper_half(UNUSED void **state)
{
    static const struct {
        unsigned failures;
        int64_t full_ms;
    } cases[] = {{0, 20}, {1, 40}, {9, 10240}, {10, 15000}, {64, 15000}, {UINT_MAX, 15000}};
    uint64_t dice = 1;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        int64_t least_ms = INT64_MAX, most_ms = 0, full_ms = cases[i].full_ms;
        for (int round = 0; round < 1000; round++) {
            int64_t delay_ms = backoff_delay_ms(cases[i].failures, dice_next(&dice));
            least_ms = MIN(least_ms, delay_ms);
            most_ms = MAX(most_ms, delay_ms);
        }
        assert_in_range(least_ms, full_ms / 2, full_ms * 6 / 10);
        assert_in_range(most_ms, full_ms * 9 / 10, full_ms);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(delays_double_from_20_ms_to_15_s_and_spread_over_the_upper_half),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
