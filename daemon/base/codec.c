#include "base/codec.h"

/* After a failure the reader is out of step, and so takes nothing more. */
static uint8_t *take(struct codec *codec, size_t size)
{
    if (codec->arena.failed)
        return NULL;
    assert(size <= codec->in.len);
    codec->in.data += size;
    codec->in.len -= size;
    return codec->in.data - size;
}

void codec_bytes(struct codec *codec, const void *value, size_t size)
{
    if (size == 0)
        return;
    const uint8_t *bytes = NULL;
    if (!codec_is_reading(codec))
        buffer_append(codec->out, value, size);
    else if ((bytes = take(codec, size)))
        memcpy((void *)value, bytes, size);
    else
        memset((void *)value, 0, size);
}

void codec_data(struct codec *codec, const ProtobufCBinaryData *data)
{
    uint32_t length = (uint32_t)data->len;
    CODEC_VALUE(codec, length);
    if (codec_is_reading(codec))
        *(ProtobufCBinaryData *)data =
            (ProtobufCBinaryData){length, length > 0 ? take(codec, length) : NULL};
    else
        codec_bytes(codec, data->data, length);
}

void codec_text(struct codec *codec, const char *const *text)
{
    ProtobufCBinaryData data = {0};
    if (!codec_is_reading(codec) && *text)
        data = (ProtobufCBinaryData){strlen(*text) + 1, (uint8_t *)*text};
    codec_data(codec, &data);
    if (codec_is_reading(codec))
        *(const char **)text = (const char *)data.data;
}

void codec_list(struct codec *codec, const void *items_pointer, const size_t *count, size_t size)
{
    uint32_t number = (uint32_t)*count;
    CODEC_VALUE(codec, number);
    if (!codec_is_reading(codec))
        return;
    void *items = number > 0 ? arena_allocate(&codec->arena, number, size) : NULL;
    memcpy((void *)items_pointer, (const void *)&items, sizeof items);
    *(size_t *)count = items ? number : 0;
}

void codec_array(struct codec *codec, const void *items_pointer, const size_t *count, size_t size)
{
    codec_list(codec, items_pointer, count, size);
    const void *items = NULL;
    memcpy((void *)&items, items_pointer, sizeof items);
    codec_bytes(codec, items, *count * size);
}
