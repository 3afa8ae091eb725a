#include "base/address.h"

#include "base/decimal.h"

#include <arpa/inet.h>

enum {
    V4_AT = 12,
    V4_PREFIX_BITS = 96
};
static const struct ip v4_wildcard = {{[10] = 0xff, [11] = 0xff}};

bool ip_is_v4(const struct ip *ip)
{
    return memcmp(ip, &v4_wildcard, V4_AT) == 0;
}

bool ip_is_loopback(const struct ip *ip)
{
    return ip_is_v4(ip) ? ip->bytes[V4_AT] == 127 : memcmp(ip, &in6addr_loopback, sizeof *ip) == 0;
}

struct ip ip_wildcard(bool v4)
{
    return v4 ? v4_wildcard : (struct ip){{0}};
}

struct ip ip_loopback(bool v4)
{
    struct ip ip = ip_wildcard(v4);
    ip.bytes[V4_AT] = v4 ? 127 : 0;
    ip.bytes[15] = 1;
    return ip;
}

bool ip_from_bytes(const uint8_t *bytes, size_t length, struct ip *out)
{
    if (length != 4 && length != 16)
        return false;
    *out = v4_wildcard;
    memcpy(out->bytes + sizeof out->bytes - length, bytes, length);
    return true;
}

const uint8_t *ip_to_bytes(const struct ip *ip, size_t *length)
{
    *length = ip_is_v4(ip) ? 4 : 16;
    return ip->bytes + sizeof ip->bytes - *length;
}

bool ip_parse(const char *text, struct ip *out)
{
    *out = v4_wildcard;
    return inet_pton(AF_INET, text, out->bytes + V4_AT) == 1 ||
           inet_pton(AF_INET6, text, out->bytes) == 1;
}

/* IPv4 is written here, since inet_ntop goes through sprintf. */
static char *put_ip(char *out, const struct ip *ip)
{
    if (!ip_is_v4(ip)) {
        inet_ntop(AF_INET6, ip->bytes, out, INET6_ADDRSTRLEN);
        return out + strlen(out);
    }
    for (size_t i = V4_AT; i < sizeof ip->bytes; i++) {
        if (i > V4_AT)
            *out++ = '.';
        out = decimal_put(out, ip->bytes[i], 1);
    }
    return out;
}

struct address_text ip_text(const struct ip *ip)
{
    struct address_text result;
    put_ip(result.text, ip);
    return result;
}

bool port_parse(const char *text, uint16_t *out)
{
    size_t digits = strspn(text, "0123456789");
    unsigned long value = strtoul(text, NULL, 10);
    *out = (uint16_t)value;
    return digits > 0 && text[digits] == '\0' && value <= UINT16_MAX;
}

bool address_split(const char *text, char *host, size_t host_size, uint16_t *port)
{
    const char *colon = strrchr(text, ':');
    if (!colon || !port_parse(colon + 1, port))
        return false;
    size_t length = (size_t)(colon - text);
    if (length >= 2 && text[0] == '[' && colon[-1] == ']') {
        text++;
        length -= 2;
    } else if (memchr(text, ':', length)) {
        return false;
    }
    if (length == 0 || length >= host_size)
        return false;
    memcpy(host, text, length);
    host[length] = '\0';
    return true;
}

bool address_parse(const char *text, struct address *out)
{
    char host[INET6_ADDRSTRLEN];
    return address_split(text, host, sizeof host, &out->port) && ip_parse(host, &out->ip);
}

struct address_text address_text(const struct address *address)
{
    struct address_text result;
    char *out = result.text;
    bool brackets = !ip_is_v4(&address->ip);
    if (brackets)
        *out++ = '[';
    out = put_ip(out, &address->ip);
    if (brackets)
        *out++ = ']';
    *out++ = ':';
    decimal_put(out, address->port, 1);
    return result;
}

struct address address_from_socket(const union socket_address *socket_address)
{
    struct address address;
    if (socket_address->any.sa_family == AF_INET) {
        ip_from_bytes((const uint8_t *)&socket_address->v4.sin_addr, 4, &address.ip);
        address.port = ntohs(socket_address->v4.sin_port);
    } else {
        ip_from_bytes(socket_address->v6.sin6_addr.s6_addr, 16, &address.ip);
        address.port = ntohs(socket_address->v6.sin6_port);
    }
    return address;
}

socklen_t address_to_socket(const struct address *address, union socket_address *out)
{
    memset(out, 0, sizeof *out);
    if (ip_is_v4(&address->ip)) {
        out->v4.sin_family = AF_INET;
        out->v4.sin_port = htons(address->port);
        memcpy(&out->v4.sin_addr, address->ip.bytes + V4_AT, 4);
        return sizeof out->v4;
    }
    out->v6.sin6_family = AF_INET6;
    out->v6.sin6_port = htons(address->port);
    memcpy(&out->v6.sin6_addr, address->ip.bytes, 16);
    return sizeof out->v6;
}

bool cidr_parse(const char *text, struct cidr *out)
{
    char host[INET6_ADDRSTRLEN] = "";
    size_t host_length = strcspn(text, "/");
    if (host_length >= sizeof host)
        return false;
    memcpy(host, text, host_length);
    if (!ip_parse(host, &out->ip))
        return false;
    uint16_t most = strchr(host, ':') ? 128 : 32;
    uint16_t length = most;
    if (text[host_length] == '/' && (!port_parse(text + host_length + 1, &length) || length > most))
        return false;
    if (most == 128 && ip_is_v4(&out->ip)) { /* "::ffff:10.0.0.0/104" means 10.0.0.0/8 */
        if (length < V4_PREFIX_BITS)
            return false;
        length -= V4_PREFIX_BITS;
    }
    out->length = (uint8_t)length;
    return true;
}

struct ip cidr_first(const struct cidr *cidr)
{
    struct ip ip = cidr->ip;
    unsigned bits = cidr->length + (ip_is_v4(&ip) ? V4_PREFIX_BITS : 0);
    for (unsigned i = bits / 8; i < sizeof ip.bytes; i++)
        ip.bytes[i] &= (uint8_t)(i == bits / 8 ? 0xff00 >> bits % 8 : 0);
    return ip;
}

bool cidr_contains(const struct cidr *cidr, const struct ip *ip)
{
    if (ip_is_v4(&cidr->ip) != ip_is_v4(ip))
        return false;
    unsigned bits = cidr->length + (ip_is_v4(ip) ? V4_PREFIX_BITS : 0);
    unsigned whole = bits / 8;
    unsigned rest = bits % 8;
    return memcmp(cidr->ip.bytes, ip->bytes, whole) == 0 &&
           (rest == 0 || (cidr->ip.bytes[whole] ^ ip->bytes[whole]) >> (8 - rest) == 0);
}

struct address_text cidr_text(const struct cidr *cidr)
{
    struct address_text result;
    char *out = put_ip(result.text, &cidr->ip);
    *out++ = '/';
    decimal_put(out, cidr->length, 1);
    return result;
}
