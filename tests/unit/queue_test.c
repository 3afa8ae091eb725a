#include "base/buffer.h"
#include "base/dice.h"
#include "base/queue.h"
#include "unit.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(queue_equals_a_flat_buffer),
        cmocka_unit_test(emptied_queue_owns_nothing_and_the_stock_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
