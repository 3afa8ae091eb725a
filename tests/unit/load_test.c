#include "io/load.h"
#include "unit.h"

static struct load_meter meter;
static int64_t now_us;
static int64_t used_us;

/* The shares are in percent of the period. */
static struct load period(int64_t length_us, int awake, int running, unsigned small_messages)
{
    now_us += length_us;
    used_us += length_us * running / 100;
    meter.awake_us += length_us * awake / 100;
    meter.small_messages += small_messages;
    return load_take(&meter, now_us, used_us);
}

static void a_busy_thread_is_starved_only_if_it_waits_for_a_core(UNUSED void **state)
{
    struct load load = period(LOAD_PERIOD_US, 100, 95, 0);
    assert_int_equal(load.percent, 100);
    assert_false(load.is_starved);
    assert_true(period(LOAD_PERIOD_US, 60, 40, 0).is_starved);
    assert_true(period(900000, 30, 30, 0).is_starved);
    assert_false(period(100000, 30, 30, 0).is_starved);
}

static void rare_messages_are_no_chat(UNUSED void **state)
{
    assert_true(period(LOAD_PERIOD_US, 1, 1, 5).is_chatty);
    assert_false(period(LOAD_PERIOD_US, 1, 1, 4).is_chatty);
    assert_false(period(1000000, 1, 1, 50).is_chatty);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_busy_thread_is_starved_only_if_it_waits_for_a_core),
        cmocka_unit_test(rare_messages_are_no_chat),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
