#include "proxy/inbound/proxy_protocol.h"

#include <openssl/bytestring.h>

enum {
    VERSION_2_PROXY = 0x21,
    STREAM_UNSPECIFIED = 0x01,
    STREAM_V4 = 0x11,
    STREAM_V6 = 0x21,
    TLV_IDENTITY = 0xd0,
};

static bool add_ip(CBB *out, const struct ip *ip)
{
    size_t length = 0;
    const uint8_t *bytes = ip_to_bytes(ip, &length);
    return CBB_add_bytes(out, bytes, length);
}

size_t proxy_protocol_header(uint8_t *out, size_t size, const struct address *source,
                             const struct address *destination, const char *identity)
{
    static const uint8_t signature[] = "\r\n\r\n\0\r\nQUIT\n";
    bool v4 = ip_is_v4(&source->ip);
    bool mixed = v4 != ip_is_v4(&destination->ip); /* the format cannot say that */
    uint8_t family = v4 ? STREAM_V4 : STREAM_V6;
    CBB header;
    CBB body;
    CBB value;
    size_t length = 0;
    bool written =
        CBB_init_fixed(&header, out, size) &&
        CBB_add_bytes(&header, signature, sizeof signature - 1) &&
        CBB_add_u8(&header, VERSION_2_PROXY) &&
        CBB_add_u8(&header, mixed ? STREAM_UNSPECIFIED : family) &&
        CBB_add_u16_length_prefixed(&header, &body) &&
        (mixed || (add_ip(&body, &source->ip) && add_ip(&body, &destination->ip) &&
                   CBB_add_u16(&body, source->port) && CBB_add_u16(&body, destination->port))) &&
        CBB_add_u8(&body, TLV_IDENTITY) && CBB_add_u16_length_prefixed(&body, &value) &&
        CBB_add_bytes(&value, (const uint8_t *)identity, strlen(identity)) &&
        CBB_finish(&header, NULL, &length);
    if (!written)
        CBB_cleanup(&header);
    return written ? length : 0;
}
