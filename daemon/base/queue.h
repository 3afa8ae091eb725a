/* Bytes waiting their turn, in blocks that each thread lends from its own stock.
 * Zeroed, a queue is empty; an empty queue owns nothing. */
#pragma once

#include "base/prelude.h"

#include <sys/uio.h>

struct queue {
    struct queue_block *first;
    struct queue_block *last;
    size_t length;
};

/* False when out of memory; a part of the bytes may then have been added. */
bool queue_append(struct queue *queue, const void *bytes, size_t length);
/* The same, for a queue that many flows depend on: it may draw on base/reserve.h. */
bool queue_append_shared(struct queue *queue, const void *bytes, size_t length);
/* Points up to `most` vectors at the first bytes, and returns how many it used. */
int queue_view(const struct queue *queue, struct iovec *vectors, int most);
/* The blocks, from NULL to NULL, and the bytes of each. */
const struct queue_block *queue_next_block(const struct queue *queue,
                                           const struct queue_block *block, struct iovec *bytes);

/* Copies up to `most` of the first bytes, and returns how many. They stay in the queue. */
size_t queue_copy(const struct queue *queue, void *out, size_t most);
/* Removes the first `length` bytes. */
void queue_drop(struct queue *queue, size_t length);
/* queue_copy, then queue_drop. */
size_t queue_take(struct queue *queue, void *out, size_t most);
void queue_clear(struct queue *queue);

/* The memory in the queue's blocks. */
size_t queue_footprint(const struct queue *queue);
/* Memory in all threads' blocks, lent or in stock. It reads what each of them writes. */
size_t queue_total_bytes(void);
/* Divides `bytes` into `count` even shares. Call before any thread has a block. */
void queue_share_out(size_t bytes, unsigned count);
/* Counts this thread's new blocks against that share. Until then it is the first, number 0. */
void queue_take_share(unsigned number);
/* Whether no share is overdrawn, so that the total is at most those `bytes`. As long as that
 * holds, nothing that it reads is written. */
bool queue_is_within_shares(void);
/* Frees this thread's stock. False if it had none. */
bool queue_release_stock(void);

/* While set, this thread keeps no stock. */
void queue_set_frugal(bool frugal);
