#include "tunnel/churn.h"
#include "unit.h"

struct client {
    struct churn churn;
    int64_t now_ms;
    int64_t opened;
    int64_t open;
};

/* Ends up to `ending` flows and opens one, `count` times. Returns whether that ever seemed fast. */
static bool run(struct client *client, int64_t count, int64_t ending, int64_t gap_ms)
{
    bool was_fast = false;
    while (count-- > 0) {
        client->now_ms += gap_ms;
        client->open -= MIN(ending, client->open);
        churn_measure(&client->churn, client->opened++, client->open++, client->now_ms);
        was_fast |= churn_is_fast(&client->churn);
    }
    return was_fast;
}

static void a_steady_rate_is_judged_by_its_height(UNUSED void **state)
{
    struct client client = {.now_ms = 1000000};
    assert_false(run(&client, 16, 0, 1) || run(&client, 1000, 1, 3));
    assert_true(run(&client, 100, 1, 1));
    assert_true(churn_is_fast(&client.churn));
}

static void a_pool_that_is_replaced_is_not_churn(UNUSED void **state)
{
    struct client client = {.now_ms = 1000000};
    assert_false(run(&client, 64, 0, 0));
    for (int i = 0; i < 10; i++) {
        assert_false(run(&client, 1, 64, 1) || run(&client, 63, 0, 1));   /* all at once */
        assert_false(run(&client, 1, 1, 1000) || run(&client, 63, 1, 1)); /* one by one */
    }
}

static void the_first_flow_after_a_pause_finds_it_over(UNUSED void **state)
{
    struct client client = {.now_ms = 1000000};
    assert_true(run(&client, 16, 0, 1) || run(&client, 1000, 1, 1));
    assert_false(run(&client, 1, 16, 500) || run(&client, 63, 0, 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_steady_rate_is_judged_by_its_height),
        cmocka_unit_test(a_pool_that_is_replaced_is_not_churn),
        cmocka_unit_test(the_first_flow_after_a_pause_finds_it_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
