#include "io/channel.h"

#include "base/clock.h"

#include <poll.h>

enum {
    PACKET_MOST_BYTES = 64 * 1024,
    MESSAGE_MOST_BYTES = 1024 * 1024 * 1024,
    MESSAGE_MOST_DESCRIPTORS = 128 * 1024,
    WAIT_SLICE_MS = 100,
    FAILURE_PAUSE_MS = 1,
};

struct head {
    uint32_t kind;
    uint32_t descriptor_count;
    uint64_t length;
    int64_t numbers[MESSAGE_NUMBERS];
};

struct transfer {
    int fd;
    int64_t patience_us; /* what is left */
};

/* After a call that failed: whether to try it again. The kernel's want of memory passes. */
static bool wait_to_retry(struct transfer *transfer, short events)
{
    if (errno == EPIPE || errno == ECONNRESET || errno == EBADF || errno == ENOTSOCK)
        return false;
    int64_t began_us = clock_monotonic_us();
    if (errno == EAGAIN)
        poll(&(struct pollfd){transfer->fd, events, 0}, 1, WAIT_SLICE_MS);
    else
        poll(NULL, 0, FAILURE_PAUSE_MS);
    /* Any longer, and it was this process that did not run. */
    transfer->patience_us -= MIN(clock_monotonic_us() - began_us + 1, WAIT_SLICE_MS * 1000);
    return transfer->patience_us > 0;
}

static bool send_packet(struct transfer *transfer, struct iovec parts[2], const int *fds,
                        size_t count)
{
    while (descriptors_send(transfer->fd, (struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, fds,
                            count) < 0)
        if (!wait_to_retry(transfer, POLLOUT))
            return false;
    return true;
}

bool channel_send(int fd, const struct message *message, int64_t patience_ms)
{
    struct transfer transfer = {fd, patience_ms * 1000};
    struct head head = {
        message->kind, (uint32_t)descriptors_count(&message->descriptors), message->bytes.len, {0}};
    memcpy(head.numbers, message->numbers, sizeof head.numbers);
    bool sent = send_packet(&transfer, (struct iovec[2]){{&head, sizeof head}}, NULL, 0);
    for (size_t at = 0, number = 0; sent && (at < head.length || number < head.descriptor_count);) {
        size_t length = MIN(head.length - at, PACKET_MOST_BYTES);
        size_t count = MIN(head.descriptor_count - number, DESCRIPTORS_PER_PACKET);
        /* With no byte, a packet would read as a hang-up. */
        struct iovec parts[] = {{"", 1}, {length ? message->bytes.data + at : NULL, length}};
        sent =
            send_packet(&transfer, parts,
                        count ? (const int *)message->descriptors.fds.data + number : NULL, count);
        at += length;
        number += count;
    }
    return sent;
}

/* The packet's length and flags; 0 or less if none comes. */
static ssize_t receive_packet(struct transfer *transfer, struct iovec parts[2],
                              struct descriptors *descriptors, int *flags)
{
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = 2};
    ssize_t length = 0;
    do {
        length = descriptors_receive(transfer->fd, &packet, descriptors);
    } while (length < 0 && wait_to_retry(transfer, POLLIN));
    *flags = packet.msg_flags;
    return length;
}

static enum channel_result receive_body(struct transfer *transfer, const struct head *head,
                                        struct message *out)
{
    uint8_t *bytes = head->length > 0 ? arena_allocate(&out->arena, head->length, 1) : NULL;
    bool has_room = !out->arena.failed;
    for (size_t at = 0, number = 0; at < head->length || number < head->descriptor_count;) {
        size_t length = MIN(head->length - at, PACKET_MOST_BYTES);
        number += MIN(head->descriptor_count - number, DESCRIPTORS_PER_PACKET);
        struct iovec parts[] = {{&(char){0}, 1}, {bytes ? bytes + at : NULL, bytes ? length : 0}};
        int flags = 0;
        if (receive_packet(transfer, parts, &out->descriptors, &flags) !=
                (ssize_t)(1 + parts[1].iov_len) ||
            (flags & MSG_TRUNC && !out->arena.failed) ||
            descriptors_count(&out->descriptors) > number)
            return CHANNEL_BROKEN;
        has_room &= descriptors_count(&out->descriptors) == number;
        at += length;
    }
    out->bytes = (ProtobufCBinaryData){bytes ? head->length : 0, bytes};
    return has_room ? CHANNEL_DONE : CHANNEL_NO_ROOM;
}

enum channel_result channel_receive(int fd, struct message *out, bool takes_body,
                                    int64_t patience_ms)
{
    struct transfer transfer = {fd, patience_ms * 1000};
    struct head head;
    int flags = 0;
    out->descriptors.fds.is_shared = true;
    if (receive_packet(&transfer, (struct iovec[2]){{&head, sizeof head}}, &out->descriptors,
                       &flags) != sizeof head ||
        flags & (MSG_TRUNC | MSG_CTRUNC) || descriptors_count(&out->descriptors) > 0 ||
        head.length > (takes_body ? MESSAGE_MOST_BYTES : 0) ||
        head.descriptor_count > (takes_body ? MESSAGE_MOST_DESCRIPTORS : 0))
        return CHANNEL_BROKEN;
    out->kind = head.kind;
    memcpy(out->numbers, head.numbers, sizeof out->numbers);
    return receive_body(&transfer, &head, out);
}

void message_free(struct message *message)
{
    descriptors_close(&message->descriptors);
    arena_free(&message->arena);
    *message = (struct message){0};
}
