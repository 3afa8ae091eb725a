#include "base/buffer.h"
#include "base/dice.h"
#include "base/queue.h"
#include "unit.h"

#include <pthread.h>

static uint8_t source[100 * KIB], copy[sizeof source];

static void assert_view_begins(const struct queue *queue, const struct buffer *model)
{
    struct iovec vectors[3];
    int count = queue_view(queue, vectors, ARRAY_LENGTH(vectors));
    size_t seen = 0;
    for (int i = 0; i < count; seen += vectors[i++].iov_len) {
        assert_in_range(vectors[i].iov_len, 1, model->length - seen);
        assert_int_equal(memcmp(vectors[i].iov_base, model->data + seen, vectors[i].iov_len), 0);
    }
    assert_true(seen == model->length || count == ARRAY_LENGTH(vectors));
}

static void queue_equals_a_flat_buffer(UNUSED void **state)
{
    uint64_t dice = 1;
    struct queue queue = {0};
    struct buffer model = {0};
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (uint8_t)dice_next(&dice);
    for (int step = 0; step < 1000; step++) {
        size_t length = dice_next(&dice) % (step % 3 ? 10 : sizeof source);
        if (dice_next(&dice) % 5 < 2) {
            assert_true(queue_append(&queue, source, length));
            buffer_append(&model, source, length);
        } else if (model.length > 0) {
            size_t taken = queue_take(&queue, copy, length);
            assert_int_equal(taken, MIN(length, model.length));
            assert_int_equal(memcmp(copy, model.data, taken), 0);
            buffer_drop(&model, taken);
        }
        assert_int_equal(queue.length, model.length);
        assert_view_begins(&queue, &model);
    }
    queue_clear(&queue);
    buffer_free(&model);
}

static void emptied_queue_owns_nothing_and_the_stock_is_bounded(UNUSED void **state)
{
    struct queue queue = {0};
    while (queue.length < 8 * MIB)
        assert_true(queue_append(&queue, source, sizeof source));
    assert_in_range(queue_total_bytes(), 8 * MIB, 9 * MIB);
    queue_drop(&queue, SIZE_MAX);
    assert_memory_equal(&queue, &(struct queue){0}, sizeof queue);
    assert_in_range(queue_total_bytes(), 1, 3 * MIB);
    assert_true(queue_release_stock());
    assert_int_equal(queue_total_bytes(), 0);
    assert_false(queue_release_stock());
}

static void fill(struct queue *queue, size_t length)
{
    while (queue->length < length)
        assert_true(queue_append(queue, source, KIB));
}

static void within_shares_bounds_the_total(UNUSED void **state)
{
    enum {
        SHARES = 4
    };
    struct queue queues[SHARES] = {0};
    uint64_t dice = 1;
    int within = 0;
    queue_share_out(MIB, SHARES);
    queue_set_frugal(true);
    for (int step = 0; step < 2000; step++) {
        unsigned number = dice_next(&dice) % SHARES;
        queue_take_share(number);
        queue_drop(&queues[number], dice_next(&dice) % (300 * KIB));
        fill(&queues[number], dice_next(&dice) % (300 * KIB));
        size_t total = 0;
        size_t largest = 0;
        for (size_t i = 0; i < SHARES; i++) {
            total += queue_footprint(&queues[i]);
            largest = MAX(largest, queue_footprint(&queues[i]));
        }
        assert_int_equal(queue_total_bytes(), total);
        assert_int_equal(queue_is_within_shares(), largest <= MIB / SHARES);
        within += queue_is_within_shares();
    }
    assert_in_range(within, 200, 1800);
    for (size_t i = 0; i < SHARES; i++)
        queue_clear(&queues[i]);
    queue_set_frugal(false);
}

static void *clear_as_another_worker(void *queue)
{
    queue_take_share(1);
    queue_clear(queue);
    return queue_release_stock() ? queue : NULL;
}

static void moved_queue_frees_the_share_that_it_came_from(UNUSED void **state)
{
    struct queue queue = {0};
    pthread_t other;
    void *kept = NULL;
    queue_share_out(MIB, 2);
    queue_take_share(0);
    fill(&queue, MIB);
    assert_false(queue_is_within_shares());
    assert_int_equal(pthread_create(&other, NULL, clear_as_another_worker, &queue), 0);
    assert_int_equal(pthread_join(other, &kept), 0);
    assert_null(kept);
    assert_true(queue_is_within_shares());
    assert_int_equal(queue_total_bytes(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(queue_equals_a_flat_buffer),
        cmocka_unit_test(emptied_queue_owns_nothing_and_the_stock_is_bounded),
        cmocka_unit_test(within_shares_bounds_the_total),
        cmocka_unit_test(moved_queue_frees_the_share_that_it_came_from),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
