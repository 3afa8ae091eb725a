/* Contiguous bytes that grow. Zeroed, a buffer is empty and owns nothing.
 * To parse bytes, use BoringSSL's checked cursor: CBS, in <openssl/bytestring.h>. */
#pragma once

#include "base/prelude.h"

struct buffer {
    uint8_t *data; /* followed by a NUL that `length` does not count */
    size_t length;
    size_t capacity;
    bool failed;    /* an append ran out of memory; later ones fail too, so one check is enough */
    bool is_shared; /* many flows depend on it, so it may draw on base/reserve.h */
};

/* Lengthens the buffer and returns the new, unset bytes. NULL when out of memory. */
uint8_t *buffer_extend(struct buffer *buffer, size_t length);
bool buffer_append(struct buffer *buffer, const void *bytes, size_t length);
bool buffer_append_text(struct buffer *buffer, const char *text);
bool buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* Removes the first `length` bytes. */
void buffer_drop(struct buffer *buffer, size_t length);
void buffer_free(struct buffer *buffer);
/* Like buffer_free, for secrets. Growth leaves copies behind, so extend such a buffer only once. */
void buffer_wipe(struct buffer *buffer);
