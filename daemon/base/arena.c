#include "base/arena.h"

#include "base/reserve.h"

struct arena_block {
    struct arena_block *previous;
    size_t size;
    max_align_t bytes[];
};

void *arena_allocate(struct arena *arena, size_t count, size_t size)
{
    struct arena_block *block =
        size == 0 || count < SIZE_MAX / 2 / size
            ? (arena->is_scratch ? calloc : reserve_calloc)(1, sizeof *block + count * size)
            : NULL;
    if (!block) {
        arena->failed = true;
        return NULL;
    }
    block->previous = arena->last;
    block->size = count * size;
    arena->last = block;
    return block->bytes;
}

const char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_allocate(arena, size, 1);
    if (!text)
        return "";
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void *arena_message(struct arena *arena, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = arena_allocate(arena, 1, descriptor->sizeof_message);
    if (message)
        protobuf_c_message_init(descriptor, message);
    return message;
}

static ProtobufCBinaryData make_room(struct arena *arena, size_t length)
{
    uint8_t *data = length > 0 ? arena_allocate(arena, length, 1) : NULL;
    return (ProtobufCBinaryData){data ? length : 0, data};
}

ProtobufCBinaryData arena_copy(struct arena *arena, const void *bytes, size_t length)
{
    ProtobufCBinaryData copy = make_room(arena, length);
    if (copy.data)
        memcpy(copy.data, bytes, length);
    return copy;
}

ProtobufCBinaryData arena_copy_queue(struct arena *arena, const struct queue *queue)
{
    ProtobufCBinaryData copy = make_room(arena, queue->length);
    queue_copy(queue, copy.data, copy.len);
    return copy;
}

ProtobufCBinaryData arena_pack(struct arena *arena, const ProtobufCMessage *message)
{
    ProtobufCBinaryData packed = make_room(arena, protobuf_c_message_get_packed_size(message));
    if (packed.data)
        protobuf_c_message_pack(message, packed.data);
    return packed;
}

static void *allocate(void *arena, size_t size)
{
    return arena_allocate(arena, 1, size);
}

static void keep(UNUSED void *arena, UNUSED void *pointer)
{
}

void *arena_unpack(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                   ProtobufCBinaryData bytes)
{
    ProtobufCAllocator allocator = {allocate, keep, arena};
    return protobuf_c_message_unpack(descriptor, &allocator, bytes.len, bytes.data);
}

void arena_free(struct arena *arena)
{
    struct arena old = *arena; /* which may lie in one of its own blocks */
    *arena = (struct arena){.is_scratch = old.is_scratch};
    for (struct arena_block *block = old.last, *previous = NULL; block; block = previous) {
        previous = block->previous;
        if (!old.is_scratch)
            explicit_bzero(block->bytes, block->size);
        reserve_free(block);
    }
}
