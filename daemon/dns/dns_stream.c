#include "dns/dns_stream.h"
#include "dns/dns_message.h"
#include "io/socket.h"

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

enum dns_stream_result dns_stream_peek(int fd, size_t *awaited, bool *is_foreign)
{
    uint8_t bytes[NS_INT16SZ + DNS_MOST_DATAGRAM];
    ssize_t got = recv(fd, bytes, sizeof bytes, MSG_PEEK);
    if (got <= 0)
        return got < 0 && errno == EAGAIN ? DNS_STREAM_WAIT : DNS_STREAM_END;
    size_t length = got >= NS_INT16SZ ? ns_get16(bytes) : 0;
    size_t wanted = NS_INT16SZ + (length <= DNS_MOST_DATAGRAM ? length : 0);
    if ((size_t)got < wanted) {
        /* The socket is then readable only with that much, or once no more can come. */
        bool is_cut_short = *awaited == wanted;
        *awaited = wanted;
        return !is_cut_short && socket_set_option(fd, SOL_SOCKET, SO_RCVLOWAT, (int)wanted)
                   ? DNS_STREAM_WAIT
                   : DNS_STREAM_END;
    }
    if (*awaited != 0 && !socket_set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 1))
        return DNS_STREAM_END;
    *awaited = 0;
    *is_foreign = dns_is_foreign(bytes + NS_INT16SZ, length);
    return DNS_STREAM_MESSAGE;
}

bool dns_stream_queue(struct queue *output, const uint8_t *message, size_t length)
{
    uint8_t prefix[NS_INT16SZ];
    ns_put16((unsigned)length, prefix);
    return queue_append(output, prefix, sizeof prefix) && queue_append(output, message, length);
}
