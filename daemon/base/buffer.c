#include "base/buffer.h"

#include "base/reserve.h"

uint8_t *buffer_extend(struct buffer *buffer, size_t length)
{
    if (buffer->failed || length > SIZE_MAX / 4 - buffer->length) {
        buffer->failed = true;
        return NULL;
    }
    size_t needed = buffer->length + length + 1;
    if (needed > buffer->capacity) {
        size_t capacity = MAX(needed, MAX(2 * buffer->capacity, 64));
        uint8_t *data = (buffer->is_shared ? reserve_realloc : realloc)(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
    return buffer->data + buffer->length - length;
}

bool buffer_append(struct buffer *buffer, const void *bytes, size_t length)
{
    uint8_t *room = buffer_extend(buffer, length);
    if (room && length > 0)
        memcpy(room, bytes, length);
    return room != NULL;
}

bool buffer_append_text(struct buffer *buffer, const char *text)
{
    return buffer_append(buffer, text, strlen(text));
}

bool buffer_printf(struct buffer *buffer, const char *format, ...)
{
    /* Not vasprintf, which in glibc 2.36 writes past its buffer if a realloc fails. */
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments); /* a failure is too long */
    va_end(arguments);
    char *text = (char *)buffer_extend(buffer, length);
    if (!text)
        return false;
    va_start(arguments, format);
    vsnprintf(text, length + 1, format, arguments);
    va_end(arguments);
    return true;
}

void buffer_drop(struct buffer *buffer, size_t length)
{
    if (length == 0)
        return;
    buffer->length -= length;
    memmove(buffer->data, buffer->data + length, buffer->length + 1);
}

void buffer_free(struct buffer *buffer)
{
    reserve_free(buffer->data);
    *buffer = (struct buffer){.is_shared = buffer->is_shared};
}

void buffer_wipe(struct buffer *buffer)
{
    if (buffer->data)
        explicit_bzero(buffer->data, buffer->capacity);
    buffer_free(buffer);
}
