#include "proxy/outbound/socks5_message.h"

enum {
    COMMAND_CONNECT = 1,
    TYPE_V4 = 1,
    TYPE_HOSTNAME = 3,
    TYPE_V6 = 4
};

enum socks5_result socks5_read_greeting(CBS *input)
{
    uint8_t version = SOCKS5_VERSION;
    CBS methods;
    if (CBS_get_u8(input, &version) && version != SOCKS5_VERSION)
        return SOCKS5_NO_ACCEPTABLE_METHOD;
    if (!CBS_get_u8_length_prefixed(input, &methods))
        return SOCKS5_NEED_MORE;
    /* Method 0 is "no authentication". */
    return CBS_contains_zero_byte(&methods) ? SOCKS5_OK : SOCKS5_NO_ACCEPTABLE_METHOD;
}

enum socks5_result socks5_read_request(CBS *input, struct socks5_target *out)
{
    uint8_t version = 0;
    uint8_t command = 0;
    uint8_t type = 0;
    CBS host;
    *out = (struct socks5_target){0};
    if (!CBS_get_u8(input, &version) || !CBS_get_u8(input, &command) || !CBS_skip(input, 1) ||
        !CBS_get_u8(input, &type))
        return SOCKS5_NEED_MORE;
    if (version != SOCKS5_VERSION || command != COMMAND_CONNECT)
        return SOCKS5_NOT_SUPPORTED;
    if (type != TYPE_V4 && type != TYPE_V6 && type != TYPE_HOSTNAME)
        return SOCKS5_BAD_ADDRESS_TYPE;
    if (!(type == TYPE_HOSTNAME ? CBS_get_u8_length_prefixed(input, &host)
                                : CBS_get_bytes(input, &host, type == TYPE_V4 ? 4 : 16)) ||
        !CBS_get_u16(input, &out->address.port))
        return SOCKS5_NEED_MORE;
    if (type != TYPE_HOSTNAME) {
        ip_from_bytes(CBS_data(&host), CBS_len(&host), &out->address.ip);
        return SOCKS5_OK;
    }
    if (CBS_len(&host) == 0 || CBS_contains_zero_byte(&host))
        return SOCKS5_HOST_UNREACHABLE;
    memcpy(out->hostname, CBS_data(&host), CBS_len(&host));
    if (ip_parse(out->hostname, &out->address.ip)) /* clients pass literals on as they got them */
        out->hostname[0] = '\0';
    return SOCKS5_OK;
}
