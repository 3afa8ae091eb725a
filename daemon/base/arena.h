/* Memory for one protobuf message, freed all at once and wiped, since it may hold keys.
 * It draws on base/reserve.h: a commit that could not be read would lose a whole tunnel.
 * Zeroed, an arena is empty. */
#pragma once

#include "base/queue.h"

#include <protobuf-c/protobuf-c.h>

struct arena {
    struct arena_block *last;
    bool failed; /* something here ran out of memory and gave NULL, or nothing */
};

/* Zeroed. */
void *arena_allocate(struct arena *arena, size_t count, size_t size);
void *arena_message(struct arena *arena, const ProtobufCMessageDescriptor *descriptor);
ProtobufCBinaryData arena_copy(struct arena *arena, const void *bytes, size_t length);
ProtobufCBinaryData arena_copy_queue(struct arena *arena, const struct queue *queue);
ProtobufCBinaryData arena_pack(struct arena *arena, const ProtobufCMessage *message);
/* NULL if the bytes are not such a message. */
void *arena_unpack(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                   ProtobufCBinaryData bytes);
void arena_free(struct arena *arena);
