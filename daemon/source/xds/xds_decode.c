#include "source/xds/xds_decode.h"

#include <jansson.h>

void xds_decode_fail(struct xds_decoder *decoder, const char *format, ...)
{
    if (decoder->failed)
        return;
    decoder->failed = true;
    FORMAT_INTO(decoder->error->text, format);
}

void *xds_decode_message(struct xds_decoder *decoder, const ProtobufCMessageDescriptor *descriptor,
                         ProtobufCBinaryData payload)
{
    if (payload.len > XDS_RESOURCE_MOST_BYTES) {
        xds_decode_fail(decoder, "larger than %d bytes", XDS_RESOURCE_MOST_BYTES);
        return NULL;
    }
    void *message = arena_unpack(&decoder->scratch, descriptor, payload);
    if (!message && !decoder->scratch.failed)
        xds_decode_fail(decoder, "not a valid protobuf message");
    return message;
}

struct record *xds_decode_finish(struct xds_decoder *decoder, struct record *record)
{
    if (decoder->scratch.failed)
        xds_decode_fail(decoder, "out of memory");
    arena_free(&decoder->scratch);
    if (!decoder->failed)
        return record;
    record_unref(record);
    return NULL;
}

bool xds_is_text(ProtobufCBinaryData bytes)
{
    uint8_t all_bits = 0;
    for (size_t i = 0; i < bytes.len; i++) {
        if (bytes.data[i] == 0)
            return false;
        all_bits |= bytes.data[i];
    }
    if (all_bits < 0x80)
        return true;
    json_t *checked = json_stringn((const char *)bytes.data, bytes.len);
    bool valid = checked != NULL;
    json_decref(checked);
    return valid;
}

const char *xds_decode_text(struct xds_decoder *decoder, ProtobufCBinaryData bytes)
{
    if (!xds_is_text(bytes))
        xds_decode_fail(decoder, "a text field holds a NUL or is not UTF-8");
    char *text = bytes.len > 0 ? arena_allocate(&decoder->scratch, bytes.len + 1, 1) : NULL;
    return text ? memcpy(text, bytes.data, bytes.len) : "";
}

uint32_t xds_decode_number(struct xds_decoder *decoder, const char *what, uint32_t value,
                           uint32_t most)
{
    if (value <= most)
        return value;
    xds_decode_fail(decoder, "%s %u is not supported", what, value);
    return 0;
}

bool xds_read_range(ProtobufCBinaryData ip, uint32_t length, struct cidr *out)
{
    if (!ip_from_bytes(ip.data, ip.len, &out->ip) || length > 8 * ip.len)
        return false;
    /* An IPv4-mapped range counts as IPv4, and so must lie within those addresses. */
    size_t mapping_bits = 8 * ip.len - cidr_of_host(&out->ip).length;
    out->length = (uint8_t)(length - mapping_bits);
    return length >= mapping_bits;
}
