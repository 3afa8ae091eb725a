#include "io/load.h"
#include "io/worker.h"
#include "unit.h"

#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_TURNS = 200
};

static nlink_t threads_at_first;
static nlink_t threads_at_last_loop;

/* Give or take a constant. */
static nlink_t count_threads(void)
{
    struct stat folder;
    assert_int_equal(stat("/proc/self/task", &folder), 0);
    return folder.st_nlink;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
struct ev_loop *__real_ev_loop_new(unsigned flags);
struct ev_loop *__wrap_ev_loop_new(unsigned flags);

struct ev_loop *__wrap_ev_loop_new(unsigned flags)
{
    threads_at_last_loop = count_threads();
    return __real_ev_loop_new(flags);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static int start_workers(UNUSED void **state)
{
    threads_at_first = count_threads();
    return !workers_start(2, &(struct error){0});
}

static void no_worker_runs_while_a_loop_is_made(UNUSED void **state)
{
    assert_int_equal(threads_at_last_loop, threads_at_first);
    assert_true(count_threads() >= threads_at_first + 2);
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
    assert_false(comes_to(true, false, 8));
    assert_true(comes_to(true, true, MOST_TURNS));
    assert_true(comes_to(false, false, MOST_TURNS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_worker_runs_while_a_loop_is_made),
        cmocka_unit_test(a_starved_worker_is_crowded_only_while_another_chats),
    };
    return cmocka_run_group_tests(tests, start_workers, NULL);
}
