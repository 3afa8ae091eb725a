#include "test_wire.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void put(struct wire *wire, const void *bytes, size_t length)
{
    if (length > sizeof wire->bytes - wire->length)
        abort();
    memcpy(wire->bytes + wire->length, bytes, length);
    wire->length += length;
}

static void put_varint(struct wire *wire, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        put(wire, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    put(wire, &(uint8_t){(uint8_t)value}, 1);
}

struct wire wire_number(unsigned field, uint64_t value)
{
    struct wire wire = {0};
    put_varint(&wire, field << 3);
    put_varint(&wire, value);
    return wire;
}

struct wire wire_bytes(unsigned field, const void *bytes, size_t length)
{
    struct wire wire = {0};
    put_varint(&wire, field << 3 | 2);
    put_varint(&wire, length);
    put(&wire, bytes, length);
    return wire;
}

struct wire wire_text(unsigned field, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return wire_bytes(field, text, strlen(text));
}

struct wire wire_ip(unsigned field, const char *text)
{
    uint8_t bytes[16];
    bool v6 = strchr(text, ':') != NULL;
    if (inet_pton(v6 ? AF_INET6 : AF_INET, text, bytes) != 1)
        abort();
    return wire_bytes(field, bytes, v6 ? 16 : 4);
}

struct wire wire_join(const struct wire *parts, size_t count)
{
    struct wire wire = {0};
    for (size_t i = 0; i < count; i++)
        put(&wire, parts[i].bytes, parts[i].length);
    return wire;
}

struct wire wire_nest(unsigned field, struct wire body)
{
    return wire_bytes(field, body.bytes, body.length);
}
