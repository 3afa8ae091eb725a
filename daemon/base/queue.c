#include "base/queue.h"

#include "base/margin.h"
#include "base/reserve.h"

#include <stdatomic.h>

enum {
    BLOCK_BYTES = 17 * 1024 - 128, /* holds any TLS 1.3 record */
    STOCK_MOST_BLOCKS = 128,
    MOST_LEDGERS = 512,
};

/* Counts the blocks that one thread has allocated, also after their queue has moved to another. */
struct ledger {
    _Alignas(CACHE_LINE) atomic_size_t blocks;
};

struct queue_block {
    struct margin before;
    struct queue_block *next;
    struct ledger *ledger;
    uint32_t start;
    uint32_t end;
    uint8_t bytes[BLOCK_BYTES];
    struct margin after;
};

static _Thread_local struct queue_block *stock;
static _Thread_local size_t stock_count;
static _Thread_local bool is_frugal;

static struct ledger ledgers[MOST_LEDGERS];
static _Thread_local struct ledger *own_ledger = ledgers;
static unsigned ledger_count = 1;
static size_t share_blocks;
static atomic_int ledgers_past_share;

void queue_share_out(size_t bytes, unsigned count)
{
    assert(count > 0 && queue_total_bytes() == 0);
    ledger_count = MIN(count, MOST_LEDGERS);
    share_blocks = bytes / ledger_count / sizeof(struct queue_block);
}

void queue_take_share(unsigned number)
{
    own_ledger = &ledgers[number % ledger_count];
}

static struct queue_block *borrow_block(bool is_shared)
{
    struct queue_block *block = stock;
    if (block) {
        stock = block->next;
        stock_count--;
    } else {
        block = is_shared ? reserve_malloc(sizeof *block) : malloc(sizeof *block);
        if (!block)
            return NULL;
        block->ledger = own_ledger;
        if (block->ledger->blocks++ == share_blocks)
            ledgers_past_share++;
    }
    block->next = NULL;
    block->start = block->end = 0;
    return block;
}

static void free_block(struct queue_block *block)
{
    if (--block->ledger->blocks == share_blocks)
        ledgers_past_share--;
    reserve_free(block);
}

static void return_block(struct queue_block *block)
{
    /* The reserve gets its blocks back at once: it is for emergencies, not for stock. */
    if (stock_count == STOCK_MOST_BLOCKS || is_frugal || block->ledger != own_ledger ||
        reserve_owns(block)) {
        free_block(block);
        return;
    }
    block->next = stock;
    stock = block;
    stock_count++;
}

static bool append(struct queue *queue, const void *bytes, size_t length, bool is_shared)
{
    const uint8_t *next = bytes;
    while (length > 0) {
        if (!queue->last || queue->last->end == BLOCK_BYTES) {
            struct queue_block *block = borrow_block(is_shared);
            if (!block)
                return false;
            *(queue->last ? &queue->last->next : &queue->first) = block;
            queue->last = block;
        }
        size_t part = MIN(length, BLOCK_BYTES - queue->last->end);
        memcpy(queue->last->bytes + queue->last->end, next, part);
        queue->last->end += part;
        queue->length += part;
        next += part;
        length -= part;
    }
    return true;
}

bool queue_append(struct queue *queue, const void *bytes, size_t length)
{
    return append(queue, bytes, length, false);
}

bool queue_append_shared(struct queue *queue, const void *bytes, size_t length)
{
    return append(queue, bytes, length, true);
}

int queue_view(const struct queue *queue, struct iovec *vectors, int most)
{
    int count = 0;
    for (struct queue_block *block = queue->first; block && count < most; block = block->next)
        vectors[count++] = (struct iovec){block->bytes + block->start, block->end - block->start};
    return count;
}

const struct queue_block *queue_next_block(const struct queue *queue,
                                           const struct queue_block *block, struct iovec *bytes)
{
    block = block ? block->next : queue->first;
    if (block)
        *bytes = (struct iovec){(uint8_t *)block->bytes + block->start, block->end - block->start};
    return block;
}

size_t queue_copy(const struct queue *queue, void *out, size_t most)
{
    size_t copied = 0;
    for (struct queue_block *block = queue->first; block && copied < most; block = block->next) {
        size_t part = MIN(most - copied, block->end - block->start);
        memcpy((uint8_t *)out + copied, block->bytes + block->start, part);
        copied += part;
    }
    return copied;
}

void queue_drop(struct queue *queue, size_t length)
{
    while (length > 0 && queue->first) {
        struct queue_block *block = queue->first;
        size_t part = MIN(length, block->end - block->start);
        block->start += part;
        queue->length -= part;
        length -= part;
        if (block->start == block->end) {
            queue->first = block->next;
            return_block(block);
        }
    }
    if (!queue->first)
        queue->last = NULL;
}

size_t queue_take(struct queue *queue, void *out, size_t most)
{
    size_t copied = queue_copy(queue, out, most);
    queue_drop(queue, copied);
    return copied;
}

void queue_clear(struct queue *queue)
{
    queue_drop(queue, queue->length);
}

size_t queue_footprint(const struct queue *queue)
{
    size_t spanned = queue->first ? queue->first->start + queue->length : 0;
    return howmany(spanned, BLOCK_BYTES) * sizeof(struct queue_block);
}

size_t queue_total_bytes(void)
{
    size_t blocks = 0;
    for (unsigned i = 0; i < ledger_count; i++)
        blocks += ledgers[i].blocks;
    return blocks * sizeof(struct queue_block);
}

bool queue_is_within_shares(void)
{
    return ledgers_past_share == 0;
}

bool queue_release_stock(void)
{
    bool had_stock = stock != NULL;
    while (stock) {
        struct queue_block *block = stock;
        stock = block->next;
        free_block(block);
    }
    stock_count = 0;
    return had_stock;
}

void queue_set_frugal(bool frugal)
{
    is_frugal = frugal;
    if (frugal)
        queue_release_stock();
}
