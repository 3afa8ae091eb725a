/* Many allocations that are freed together: a protobuf message, or the draft of a record. Zeroed,
 * an arena is empty, and fit for a hand-over: it is wiped, since it may hold keys, and it draws on
 * base/reserve.h, since a commit that could not be read would lose a whole tunnel. */
#pragma once

#include "base/queue.h"

#include <protobuf-c/protobuf-c.h>

struct arena {
    struct arena_block *last;
    bool failed;     /* something here ran out of memory and gave NULL, or nothing */
    bool is_scratch; /* it holds no secret and no tunnel, and so does neither */
};

/* Zeroed. */
void *arena_allocate(struct arena *arena, size_t count, size_t size);
/* "" when out of memory. */
const char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
void *arena_message(struct arena *arena, const ProtobufCMessageDescriptor *descriptor);
ProtobufCBinaryData arena_copy(struct arena *arena, const void *bytes, size_t length);
ProtobufCBinaryData arena_copy_queue(struct arena *arena, const struct queue *queue);
ProtobufCBinaryData arena_pack(struct arena *arena, const ProtobufCMessage *message);
/* NULL if the bytes are not such a message. */
void *arena_unpack(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                   ProtobufCBinaryData bytes);
/* Leaves it empty. The arena may hold the very object that it is part of. */
void arena_free(struct arena *arena);
