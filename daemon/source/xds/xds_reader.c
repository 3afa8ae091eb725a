#include "source/xds/xds_reader.h"

#include <openssl/bytestring.h>

enum {
    RESOURCES_TAG = 2 << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED
};

enum parse {
    PARSE_DONE,
    PARSE_NEED_MORE,
    PARSE_MALFORMED,
    PARSE_TOO_LARGE,
};

static enum parse take_varint(CBS *input, uint64_t *out)
{
    *out = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte;
        if (!CBS_get_u8(input, &byte))
            return PARSE_NEED_MORE;
        *out |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return PARSE_DONE;
    }
    return PARSE_MALFORMED;
}

/* Takes one protobuf field. `value` is empty for a varint. */
static enum parse take_field(CBS *input, uint64_t *tag, CBS *value)
{
    enum parse result = take_varint(input, tag);
    if (result != PARSE_DONE)
        return result;
    uint64_t length = 0, unused;
    switch (*tag & 7) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        result = take_varint(input, &unused);
        break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        result = take_varint(input, &length);
        break;
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        length = sizeof(uint32_t);
        break;
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        length = sizeof(uint64_t);
        break;
    default:
        return PARSE_MALFORMED;
    }
    if (result != PARSE_DONE)
        return result;
    if (length > XDS_READER_MOST_BYTES)
        return PARSE_TOO_LARGE;
    return CBS_get_bytes(input, value, (size_t)length) ? PARSE_DONE : PARSE_NEED_MORE;
}

bool xds_reader_feed(struct xds_reader *reader, const uint8_t *bytes, size_t length,
                     xds_reader_offer *offer, void *context, struct error *error)
{
    if (length == 0)
        return true;
    if (!buffer_append(&reader->partial, bytes, length))
        return error_set(error, "out of memory");
    CBS input, value;
    CBS_init(&input, reader->partial.data, reader->partial.length);
    const uint8_t *field = CBS_data(&input);
    uint64_t tag;
    enum parse result;
    for (; (result = take_field(&input, &tag, &value)) == PARSE_DONE; field = CBS_data(&input))
        if ((tag != RESOURCES_TAG || !offer(context, CBS_data(&value), CBS_len(&value))) &&
            !buffer_append(&reader->held, field, (size_t)(CBS_data(&input) - field)))
            return error_set(error, "out of memory");
    if (field != reader->partial.data)
        buffer_drop(&reader->partial, (size_t)(field - reader->partial.data));
    if (result == PARSE_MALFORMED)
        return error_set(error, "the response cannot be decoded");
    if (result == PARSE_TOO_LARGE ||
        reader->held.length + reader->partial.length > XDS_READER_MOST_BYTES)
        return error_set(error, "the response is over the limit of %zu MiB",
                         XDS_READER_MOST_BYTES / MIB);
    return true;
}

Xds__Response *xds_reader_finish(struct xds_reader *reader, struct error *error)
{
    Xds__Response *response = NULL;
    if (reader->partial.length > 0)
        error_set(error, "the response is truncated");
    else if (!(response = xds__response__unpack(NULL, reader->held.length, reader->held.data)))
        error_set(error, "the response cannot be decoded");
    xds_reader_clear(reader);
    return response;
}

void xds_reader_clear(struct xds_reader *reader)
{
    buffer_free(&reader->partial);
    buffer_free(&reader->held);
}
