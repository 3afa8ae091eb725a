#include "handover/cargo.h"

#define CARGO_MOST_BYTES (4096 * MIB)

static size_t count_of(const struct cargo *cargo)
{
    return cargo->queues.length / sizeof(struct queue);
}

static struct queue *queue_at(const struct cargo *cargo, size_t number)
{
    return (struct queue *)cargo->queues.data + (number - 1);
}

uint32_t cargo_list(struct cargo *cargo, const struct queue *queue)
{
    cargo->queues.is_shared = true;
    return buffer_append(&cargo->queues, queue, sizeof *queue) ? (uint32_t)count_of(cargo) : 0;
}

uint32_t cargo_next(struct cargo *cargo, struct iovec *part)
{
    for (; cargo->sent_queues < count_of(cargo); cargo->sent_queues++) {
        uint32_t number = (uint32_t)cargo->sent_queues + 1;
        cargo->sent_block = queue_next_block(queue_at(cargo, number), cargo->sent_block, part);
        if (cargo->sent_block)
            return number;
    }
    return 0;
}

void cargo_forget(struct cargo *cargo)
{
    buffer_free(&cargo->queues);
    *cargo = (struct cargo){0};
}

void cargo_receive(struct cargo *cargo, uint32_t number, const uint8_t *bytes, size_t length)
{
    if (number == count_of(cargo) + 1 && length > 0)
        cargo_list(cargo, &(struct queue){0});
    cargo->bytes += length;
    if (cargo->queues.failed || number == 0 || number != count_of(cargo) ||
        cargo->bytes > CARGO_MOST_BYTES || !queue_append(queue_at(cargo, number), bytes, length))
        cargo->queues.failed = true;
}

bool cargo_take(struct cargo *cargo, uint32_t number, struct queue *out)
{
    if (cargo->queues.failed || number == 0 || number > count_of(cargo))
        return false;
    *out = *queue_at(cargo, number);
    *queue_at(cargo, number) = (struct queue){0};
    return out->length > 0;
}

void cargo_clear(struct cargo *cargo)
{
    for (size_t number = 1; number <= count_of(cargo); number++)
        queue_clear(queue_at(cargo, number));
    cargo_forget(cargo);
    queue_release_stock(); /* this thread has no other use for blocks */
}
