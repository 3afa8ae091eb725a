/* DNS messages over TCP, each after its length in two bytes. */
#pragma once

#include "base/buffer.h"
#include "base/queue.h"

enum dns_stream_result {
    DNS_STREAM_WAIT,
    DNS_STREAM_MESSAGE, /* `input` holds just the message; empty it before reading on */
    DNS_STREAM_END,     /* by EOF, an error or a lack of memory */
};

/* Adds to the partial message in `input`, and never reads past its end. */
enum dns_stream_result dns_stream_read(int fd, struct buffer *input);
/* Takes nothing, but waits until the next message has come, or enough of it to tell that it is too
 * long for us, and so foreign. `*awaited` starts at 0. Call only when `fd` is readable. */
enum dns_stream_result dns_stream_peek(int fd, size_t *awaited, bool *is_foreign);

/* False when out of memory. */
bool dns_stream_queue(struct queue *output, const uint8_t *message, size_t length);
