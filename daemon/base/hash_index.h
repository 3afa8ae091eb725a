/* A set of pointers, found by a hash that the caller computes and whose matches it confirms. Many
 * may share a hash. It is split into shards that grow apart, so that no insertion stalls: at a
 * million entries the largest move is of a few thousand. It does no locking. */
#pragma once

#include "base/prelude.h"

enum {
    HASH_INDEX_SHARDS = 256
};

/* Starts zeroed, and owns no memory while empty. */
struct hash_index {
    struct hash_shard *shards[HASH_INDEX_SHARDS];
    size_t count;
};

/* Keyed at random for each process, so that peers cannot choose text that collides. */
uint32_t hash_bytes(const void *bytes, size_t length);
uint32_t hash_text(const char *text);

/* False when out of memory. */
bool hash_index_add(struct hash_index *index, uint32_t hash, const void *item);
/* Removes one entry of `item`, if there is any. */
void hash_index_remove(struct hash_index *index, uint32_t hash, const void *item);
void hash_index_clear(struct hash_index *index);

/* Both return NULL at the end. `*position` starts at 0, and any change to the index spoils it. */
void *hash_index_find(const struct hash_index *index, uint32_t hash, size_t *position);
void *hash_index_each(const struct hash_index *index, size_t *position);

/* Declares `item`, of `type`, and runs the statement that follows for each entry with this hash. */
#define HASH_INDEX_FOREACH(type, item, index, hash)                                                \
    for (size_t item##_at = 0, item##_hash = (hash), item##_once = 1; item##_once;                 \
         item##_once = 0)                                                                          \
        for (__typeof__(type) *(item);                                                             \
             ((item) = hash_index_find(index, (uint32_t)item##_hash, &item##_at));)

/* For items that end in their key, as an array of text at `offset`. Interning allocates one that
 * is missing, zeroed but for the key, and gives NULL when out of memory. */
void *hash_index_find_text(const struct hash_index *index, const char *key, size_t offset);
void *hash_index_intern(struct hash_index *index, const char *key, size_t offset);
