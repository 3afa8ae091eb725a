#include "base/dice.h"
#include "source/ca/ca_schedule.h"
#include "unit.h"

#define NOW ((int64_t)1700000000000)
#define HOUR 3600000

static void renewal_is_spread_out_just_before_half_life(UNUSED void **state)
{
    uint64_t seed = 1;
    int64_t earliest = INT64_MAX;
    int64_t latest = 0;
    for (int i = 0; i < 1000; i++) {
        int64_t at =
            ca_renew_at_ms((struct cert_times){NOW, NOW + 20 * HOUR}, NOW, dice_next(&seed));
        earliest = MIN(earliest, at);
        latest = MAX(latest, at);
    }
    assert_in_range(earliest - NOW, 9 * HOUR, 9 * HOUR + 60000);
    assert_in_range(latest - NOW, 10 * HOUR - 60000, 10 * HOUR);
}

static void a_backdated_short_certificate_makes_no_tight_loop(UNUSED void **state)
{
    assert_int_equal(ca_renew_at_ms((struct cert_times){NOW - 120000, NOW + 60000}, NOW, 0),
                     NOW + 15000);
    assert_int_equal(ca_renew_at_ms((struct cert_times){NOW - 120000, NOW + 1}, NOW, 0),
                     NOW + 1000);
    assert_int_equal(ca_renew_at_ms((struct cert_times){NOW + 99, NOW + 1}, NOW, 7), NOW + 1000);
}

static void retries_double_up_to_a_cap_within_a_fifth(UNUSED void **state)
{
    uint64_t seed = 2;
    int64_t full_ms = 1000;
    for (unsigned failures = 1; failures < 100; failures++) {
        assert_int_equal(ca_retry_delay_ms(failures, 0, NOW, 0), full_ms * 4 / 5);
        assert_in_range(ca_retry_delay_ms(failures, 0, NOW, dice_next(&seed)), full_ms * 4 / 5,
                        full_ms * 6 / 5);
        full_ms = MIN(2 * full_ms, 150000);
    }
}

static void a_retry_comes_no_later_than_expiry(UNUSED void **state)
{
    assert_int_equal(ca_retry_delay_ms(20, NOW + 5000, NOW, 0), 5000);
    assert_int_equal(ca_retry_delay_ms(20, NOW, NOW, 0), 120000);
}

static void a_valid_certificate_gives_way_only_to_a_valid_one(UNUSED void **state)
{
    struct cert_times early = {NOW + 60000, NOW + HOUR};
    assert_int_equal(ca_judge((struct cert_times){NOW, NOW + 1}, NOW + HOUR, NOW), CA_USE);
    assert_int_equal(ca_judge((struct cert_times){NOW - HOUR, NOW}, 0, NOW), CA_REFUSE);
    assert_int_equal(ca_judge(early, NOW + 60000, NOW), CA_HOLD);
    assert_int_equal(ca_judge(early, NOW + 59999, NOW), CA_REFUSE);
    assert_int_equal(ca_judge(early, NOW, NOW), CA_USE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renewal_is_spread_out_just_before_half_life),
        cmocka_unit_test(a_backdated_short_certificate_makes_no_tight_loop),
        cmocka_unit_test(retries_double_up_to_a_cap_within_a_fifth),
        cmocka_unit_test(a_retry_comes_no_later_than_expiry),
        cmocka_unit_test(a_valid_certificate_gives_way_only_to_a_valid_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
