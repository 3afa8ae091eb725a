#include "dns/dns_stream.h"

#include <arpa/nameser.h>
#include <unistd.h>

enum dns_stream_result dns_stream_read(int fd, struct buffer *input)
{
    for (;;) {
        size_t whole = NS_INT16SZ + (input->length >= NS_INT16SZ ? ns_get16(input->data) : 0);
        if (input->length == whole) {
            buffer_drop(input, NS_INT16SZ);
            return DNS_STREAM_MESSAGE;
        }
        uint8_t chunk[2 * KIB];
        ssize_t got = read(fd, chunk, MIN(sizeof chunk, whole - input->length));
        if (got < 0 && errno == EAGAIN)
            return DNS_STREAM_WAIT;
        if (got <= 0 || !buffer_append(input, chunk, (size_t)got))
            return DNS_STREAM_END;
    }
}

bool dns_stream_queue(struct queue *output, const uint8_t *message, size_t length)
{
    uint8_t prefix[NS_INT16SZ];
    ns_put16((unsigned)length, prefix);
    return queue_append(output, prefix, sizeof prefix) && queue_append(output, message, length);
}
