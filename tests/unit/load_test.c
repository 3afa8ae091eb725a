#include "io/load.h"
#include "io/worker.h"
#include "unit.h"

#include <unistd.h>

enum {
    MOST_TURNS = 200
};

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

/* To the meter, a sleep within a turn is a wait for a core. */
static void starve(void *is_crowded)
{
    *(bool *)is_crowded = worker_is_crowded();
    usleep(LOAD_PERIOD_US / 2);
}

static void chat(UNUSED void *argument)
{
    for (int i = 0; i < 1000; i++)
        worker_count_small_message();
}

static bool comes_to(bool wanted, bool chats, int turns)
{
    bool is_crowded = !wanted;
    while (turns-- > 0 && is_crowded != wanted) {
        if (chats)
            worker_call(worker_at(1), chat, NULL);
        worker_call(worker_at(0), starve, &is_crowded);
    }
    return is_crowded == wanted;
}

static void a_starved_worker_is_crowded_only_while_another_chats(UNUSED void **state)
{
    assert_true(workers_start(2, &(struct error){0}));
    assert_false(comes_to(true, false, 8));
    assert_true(comes_to(true, true, MOST_TURNS));
    assert_true(comes_to(false, false, MOST_TURNS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_busy_thread_is_starved_only_if_it_waits_for_a_core),
        cmocka_unit_test(rare_messages_are_no_chat),
        cmocka_unit_test(a_starved_worker_is_crowded_only_while_another_chats),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
