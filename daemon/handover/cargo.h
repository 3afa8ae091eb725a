/* The bytes that a parcel's flows hold, when they travel ahead of it. Inside its message they would
 * be copied three times in each process, and a tunnel may hold most of the budget. */
#pragma once

#include "base/buffer.h"
#include "base/queue.h"

/* Queues, numbered from 1. Zeroed, there are none. */
struct cargo {
    struct buffer queues; /* of struct queue */
    size_t bytes;
    /* How far the sender has got. */
    size_t sent_queues;
    const struct queue_block *sent_block;
};

/* The sender's. The queue stays its owner's, and must not change meanwhile. Returns its number, or
 * 0 when out of memory. */
uint32_t cargo_list(struct cargo *cargo, const struct queue *queue);

/* The next part to send, and its queue's number; or 0 once all have gone. */
uint32_t cargo_next(struct cargo *cargo, struct iovec *part);

void cargo_forget(struct cargo *cargo);

/* The receiver's. A part that is out of order, too much or beyond memory spoils the whole. */
void cargo_receive(struct cargo *cargo, uint32_t number, const uint8_t *bytes, size_t length);

/* Moves a queue into the empty `out`. False if there is none, or the cargo is spoilt. */
bool cargo_take(struct cargo *cargo, uint32_t number, struct queue *out);

void cargo_clear(struct cargo *cargo);
