#include "tunnel/churn.h"
#include "unit.h"

struct client {
    struct churn churn;
    int64_t now_ms;
    int64_t ended;
};

/* Ends `each` flows and opens one, every `gap_ms`. Returns whether that ever seemed fast. */
static bool run(struct client *client, int64_t each, int64_t gap_ms, int64_t for_ms)
{
    bool was_fast = false;
    for (int64_t passed_ms = 0; passed_ms < for_ms; passed_ms += gap_ms) {
        client->now_ms += gap_ms;
        client->ended += each;
        churn_measure(&client->churn, client->ended, client->now_ms);
        was_fast |= churn_is_fast(&client->churn);
    }
    return was_fast;
}

static void a_steady_rate_is_judged_by_its_height(UNUSED void **state)
{
    struct client client = {.now_ms = 1000000};
    assert_false(run(&client, 1, 3, 10000));
    assert_true(run(&client, 1, 1, 200));
    assert_true(churn_is_fast(&client.churn));
}

static void a_pool_that_is_replaced_at_once_is_not_churn(UNUSED void **state)
{
    struct client client = {.now_ms = 1000000};
    for (int i = 0; i < 10; i++) {
        assert_false(run(&client, 0, 1000, 1000));
        assert_false(run(&client, 100, 1, 1) || run(&client, 0, 1, 100));
        assert_false(run(&client, 2, 1, 50));
    }
}

static void the_first_flow_after_a_pause_finds_it_over(UNUSED void **state)
{
    struct client client = {.now_ms = 1000000};
    assert_true(run(&client, 4, 1, 1000));
    assert_false(run(&client, 16, 500, 500));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_steady_rate_is_judged_by_its_height),
        cmocka_unit_test(a_pool_that_is_replaced_at_once_is_not_churn),
        cmocka_unit_test(the_first_flow_after_a_pause_finds_it_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
