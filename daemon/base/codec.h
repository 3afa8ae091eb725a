/* Copies values from the keeper to its carrier. Both run the same program, so the bytes have no
 * tags and no versions, and one function that lists the fields serves to write and to read them.
 * The reader trusts the writer: nothing that a carrier sends may be read with this. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

/* Set `out` to write, or `in` to read. What is read lasts as long as `in`'s bytes and the arena. */
struct codec {
    struct buffer *out;
    ProtobufCBinaryData in; /* what is left */
    struct arena arena;
};

static inline bool codec_is_reading(const struct codec *codec)
{
    return !codec->out;
}

/* Whether memory has run out. */
static inline bool codec_has_failed(const struct codec *codec)
{
    return codec->arena.failed || (codec->out && codec->out->failed);
}

/* Writing changes none of the arguments below, so they may be parts of a constant record. */

/* Only for what has neither pointers nor padding, which would show the keeper's memory. */
void codec_bytes(struct codec *codec, const void *value, size_t size);
#define CODEC_VALUE(codec, value) codec_bytes(codec, &(value), sizeof(value))
/* NULL stays NULL. */
void codec_text(struct codec *codec, const char *const *text);
void codec_data(struct codec *codec, const ProtobufCBinaryData *data);

/* Copies the count. A reader also gets that many zeroed items, or none if memory runs out. The
 * caller then copies each. */
void codec_list(struct codec *codec, const void *items_pointer, const size_t *count, size_t size);
#define CODEC_LIST(codec, items, count) codec_list(codec, &(items), &(count), sizeof(*(items)))
/* The same with the items, if codec_bytes would take each. */
void codec_array(struct codec *codec, const void *items_pointer, const size_t *count, size_t size);
#define CODEC_ARRAY(codec, items, count) codec_array(codec, &(items), &(count), sizeof(*(items)))
