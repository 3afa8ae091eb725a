/* Pieces come in powers of two and are never joined: the whole area starts afresh when the last one
 * is back. That is enough for the moments in which malloc fails. */
#include "base/reserve.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum {
    LEAST_ORDER = 5,
    ORDER_COUNT = 64,
};

/* What is lent follows this header. */
struct piece {
    _Alignas(max_align_t) struct piece *next; /* while it is spare */
    unsigned order;                           /* its size, with the header, is 2 to this power */
};

static uint8_t *area;
static size_t area_bytes;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t cut_bytes;
static size_t lent_bytes;
static struct piece *spare[ORDER_COUNT];

static size_t bytes_of(unsigned order)
{
    return (size_t)1 << order;
}

bool reserve_start(size_t bytes, struct error *error)
{
    if (bytes == 0)
        return true;
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return error_set(error, "cannot set aside a memoryReserve of %zu bytes: %s", bytes,
                         strerror(errno));
    area = mapped;
    area_bytes = bytes;
#ifdef __SANITIZE_ADDRESS__
    __lsan_register_root_region(area, bytes); /* or what only it points to would seem leaked */
#endif
    return true;
}

static struct piece *find_piece(unsigned order)
{
    if (!spare[order] && bytes_of(order) <= area_bytes - cut_bytes) {
        struct piece *piece = (struct piece *)(area + cut_bytes);
        cut_bytes += bytes_of(order);
        piece->order = order;
        return piece;
    }
    for (; order < ORDER_COUNT; order++) {
        struct piece *piece = spare[order];
        if (piece) {
            spare[order] = piece->next;
            return piece;
        }
    }
    return NULL;
}

void *reserve_take(size_t size)
{
    if (size >= area_bytes)
        return NULL;
    unsigned order = LEAST_ORDER;
    while (bytes_of(order) < sizeof(struct piece) + size)
        order++;
    pthread_mutex_lock(&lock);
    struct piece *piece = find_piece(order);
    if (piece)
        lent_bytes += bytes_of(piece->order);
    pthread_mutex_unlock(&lock);
    return piece ? piece + 1 : NULL;
}

static void give_back(struct piece *piece)
{
    pthread_mutex_lock(&lock);
    piece->next = spare[piece->order];
    spare[piece->order] = piece;
    lent_bytes -= bytes_of(piece->order);
    if (lent_bytes == 0) {
        madvise(area, cut_bytes, MADV_DONTNEED);
        memset(spare, 0, sizeof spare);
        cut_bytes = 0;
    }
    pthread_mutex_unlock(&lock);
}

size_t reserve_used_bytes(void)
{
    pthread_mutex_lock(&lock);
    size_t bytes = lent_bytes;
    pthread_mutex_unlock(&lock);
    return bytes;
}

bool reserve_owns(const void *memory)
{
    return (uintptr_t)memory - (uintptr_t)area < area_bytes;
}

size_t reserve_usable_size(void *memory)
{
    if (!reserve_owns(memory))
        return malloc_usable_size(memory);
    return bytes_of(((struct piece *)memory - 1)->order) - sizeof(struct piece);
}

void *reserve_malloc(size_t size)
{
    void *memory = malloc(size);
    return memory ? memory : reserve_take(size);
}

void *reserve_calloc(size_t count, size_t size)
{
    size_t bytes = 0;
    void *memory = calloc(count, size);
    if (memory || __builtin_mul_overflow(count, size, &bytes))
        return memory;
    memory = reserve_take(bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *reserve_realloc(void *memory, size_t size)
{
    if (size == 0) {
        reserve_free(memory);
        return NULL;
    }
    bool is_lent = reserve_owns(memory);
    void *moved = is_lent ? NULL : realloc(memory, size);
    if (moved)
        return moved;
    moved = is_lent ? reserve_malloc(size) : reserve_take(size);
    if (moved && memory) {
        size_t old_size = reserve_usable_size(memory);
        memcpy(moved, memory, old_size < size ? old_size : size);
        reserve_free(memory);
    }
    return moved;
}

void reserve_free(void *memory)
{
    if (reserve_owns(memory))
        give_back((struct piece *)memory - 1);
    else
        free(memory);
}
