/* Writes protobuf by field number, so that tests do not lean on the schemas that they check.
 * Calls nest: MESSAGE(1, TEXT(1, "name"), NUMBER(5, 1)). */
#pragma once

#include "base/prelude.h"

#include <stdint.h>

struct wire {
    size_t length;
    uint8_t bytes[1024]; /* more aborts */
};

struct wire wire_number(unsigned field, uint64_t value);
struct wire wire_bytes(unsigned field, const void *bytes, size_t length);
struct wire wire_text(unsigned field, const char *format, ...) PRINTF_LIKE(2, 3);
/* The 4 or 16 bytes of an address in text. */
struct wire wire_ip(unsigned field, const char *text);
struct wire wire_join(const struct wire *parts, size_t count);
struct wire wire_nest(unsigned field, struct wire body);

#define NUMBER wire_number
#define TEXT wire_text
#define FIELDS(...)                                                                                \
    wire_join((struct wire[]){__VA_ARGS__},                                                        \
              sizeof(struct wire[]){__VA_ARGS__} / sizeof(struct wire))
#define MESSAGE(field, ...) wire_nest(field, FIELDS(__VA_ARGS__))
#define NOTHING ((struct wire){0})
