/* Messages with descriptors between the keeper and its carrier, over a Unix packet socket. Each
 * call blocks until its message has passed whole. A message is a packet with its head, and then as
 * many as its bytes and descriptors fill. The receiver trusts nothing in them. */
#pragma once

#include "base/arena.h"
#include "io/descriptors.h"

enum {
    MESSAGE_NUMBERS = 4
};

/* One that is sent borrows its parts. One that was received owns them, until message_free. */
struct message {
    uint32_t kind;
    int64_t numbers[MESSAGE_NUMBERS];
    ProtobufCBinaryData bytes;
    struct descriptors descriptors;
    struct arena arena;
};

enum channel_result {
    CHANNEL_DONE,
    CHANNEL_NO_ROOM, /* the message was dropped, for want of memory or descriptors */
    CHANNEL_BROKEN,  /* hung up, out of patience or malformed; it must not be used again */
};

/* `patience_ms` is for the whole message, and does not run while this process is stopped. */
bool channel_send(int fd, const struct message *message, int64_t patience_ms);
/* Fills the zeroed `out`, which must be freed whatever the result. Unless `takes_body`, a message
 * with bytes or descriptors is malformed. */
enum channel_result channel_receive(int fd, struct message *out, bool takes_body,
                                    int64_t patience_ms);
/* Wipes the bytes, closes the descriptors that were not taken, and leaves it zeroed. */
void message_free(struct message *message);
