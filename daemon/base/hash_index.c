#include "base/hash_index.h"

#include <openssl/siphash.h>

enum {
    FIRST_CAPACITY = 4
};

/* LeakSanitizer follows aligned pointers only, and would take items in packed slots for leaks. */
#ifdef SANITIZED
#define SLOT_LAYOUT
#else
#define SLOT_LAYOUT __attribute__((packed, aligned(4)))
#endif

struct SLOT_LAYOUT slot {
    const void *item; /* NULL if free */
    uint32_t hash;
};

/* Open addressing with linear probing. A slot is always left free, to end a probe. */
struct hash_shard {
    uint32_t count;
    uint32_t capacity;
    struct slot slots[];
};

static uint64_t hash_key[2];

__attribute__((constructor)) static void choose_hash_key(void)
{
    arc4random_buf(hash_key, sizeof hash_key);
}

uint32_t hash_bytes(const void *bytes, size_t length)
{
    return (uint32_t)SIPHASH_24(hash_key, bytes, length);
}

uint32_t hash_text(const char *text)
{
    return hash_bytes(text, strlen(text));
}

/* The low bits of a hash choose the shard, and the high ones the slot. */
static size_t home_of(const struct hash_shard *shard, uint32_t hash)
{
    return (size_t)((uint64_t)hash * shard->capacity >> 32);
}

static size_t wrap(const struct hash_shard *shard, size_t at)
{
    return at < shard->capacity ? at : at - shard->capacity;
}

static void place(struct hash_shard *shard, struct slot slot)
{
    size_t at = home_of(shard, slot.hash);
    while (shard->slots[at].item)
        at = wrap(shard, at + 1);
    shard->slots[at] = slot;
    shard->count++;
}

static bool grow(struct hash_shard **shard)
{
    struct hash_shard *old = *shard;
    uint32_t capacity = old ? old->capacity + old->capacity / 2 : FIRST_CAPACITY;
    struct hash_shard *grown = calloc(1, sizeof *grown + capacity * sizeof(struct slot));
    if (!grown)
        return false;
    grown->capacity = capacity;
    for (size_t at = 0; old && at < old->capacity; at++)
        if (old->slots[at].item)
            place(grown, old->slots[at]);
    free(old);
    *shard = grown;
    return true;
}

bool hash_index_add(struct hash_index *index, uint32_t hash, const void *item)
{
    struct hash_shard **shard = &index->shards[hash % HASH_INDEX_SHARDS];
    bool full = !*shard || ((size_t)(*shard)->count + 1) * 5 > (size_t)(*shard)->capacity * 4;
    if (full && !grow(shard))
        return false;
    place(*shard, (struct slot){item, hash});
    index->count++;
    return true;
}

static size_t distance(const struct hash_shard *shard, size_t from, size_t to)
{
    return wrap(shard, to + shard->capacity - from);
}

void hash_index_remove(struct hash_index *index, uint32_t hash, const void *item)
{
    size_t probes = 0;
    const void *found;
    do
        found = hash_index_find(index, hash, &probes);
    while (found && found != item);
    if (!found)
        return;

    /* Later entries move back into the hole, unless that would put them before their home. */
    struct hash_shard *shard = index->shards[hash % HASH_INDEX_SHARDS];
    size_t hole = wrap(shard, home_of(shard, hash) + probes - 1);
    for (size_t at = wrap(shard, hole + 1); shard->slots[at].item; at = wrap(shard, at + 1)) {
        size_t home = home_of(shard, shard->slots[at].hash);
        if (distance(shard, home, at) >= distance(shard, hole, at)) {
            shard->slots[hole] = shard->slots[at];
            hole = at;
        }
    }
    shard->slots[hole].item = NULL;
    index->count--;
    if (--shard->count == 0) {
        free(shard);
        index->shards[hash % HASH_INDEX_SHARDS] = NULL;
    }
}

void hash_index_clear(struct hash_index *index)
{
    for (size_t number = 0; number < HASH_INDEX_SHARDS; number++)
        free(index->shards[number]);
    *index = (struct hash_index){0};
}

void *hash_index_find(const struct hash_index *index, uint32_t hash, size_t *position)
{
    const struct hash_shard *shard = index->shards[hash % HASH_INDEX_SHARDS];
    if (!shard)
        return NULL;
    for (size_t home = home_of(shard, hash);;) {
        struct slot slot = shard->slots[wrap(shard, home + *position)];
        if (!slot.item)
            return NULL;
        ++*position;
        if (slot.hash == hash)
            return (void *)slot.item;
    }
}

void *hash_index_each(const struct hash_index *index, size_t *position)
{
    size_t at = *position / HASH_INDEX_SHARDS;
    for (size_t number = *position % HASH_INDEX_SHARDS; number < HASH_INDEX_SHARDS; number++) {
        const struct hash_shard *shard = index->shards[number];
        for (; shard && at < shard->capacity; at++) {
            if (shard->slots[at].item) {
                *position = (at + 1) * HASH_INDEX_SHARDS + number;
                return (void *)shard->slots[at].item;
            }
        }
        at = 0;
    }
    return NULL;
}

void *hash_index_find_text(const struct hash_index *index, const char *key, size_t offset)
{
    HASH_INDEX_FOREACH (char, item, index, hash_text(key))
        if (strcmp(item + offset, key) == 0)
            return item;
    return NULL;
}

void *hash_index_intern(struct hash_index *index, const char *key, size_t offset)
{
    char *item = hash_index_find_text(index, key, offset);
    if (item)
        return item;
    item = calloc(1, roundup(offset + strlen(key) + 1, sizeof(void *)));
    if (item && hash_index_add(index, hash_text(key), item)) {
        memcpy(item + offset, key, strlen(key) + 1);
        return item;
    }
    free(item);
    return NULL;
}
