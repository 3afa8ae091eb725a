/* Finds gRPC's length-prefixed messages in a stream of bytes, and copies none of them. */
#pragma once

#include "base/prelude.h"

#include <openssl/bytestring.h>

enum {
    GRPC_PREFIX_BYTES = 5
};

/* Zeroed but for `most_bytes` at first. */
struct grpc_framer {
    uint32_t most_bytes; /* in one message */
    uint32_t remaining;  /* of the present message */
    uint8_t prefix[GRPC_PREFIX_BYTES];
    uint8_t prefix_length; /* 0 between messages */
};

enum grpc_framing {
    GRPC_FRAMING_NEED_MORE, /* the input is used up */
    GRPC_FRAMING_PIECE,
    GRPC_FRAMING_LAST_PIECE, /* which is empty for an empty message */
    GRPC_FRAMING_COMPRESSED, /* which we never ask for */
    GRPC_FRAMING_TOO_LARGE,
};

/* Takes the next piece of a message off the front of `input`. A refusal is final. */
enum grpc_framing grpc_framer_next(struct grpc_framer *framer, CBS *input, CBS *piece);

static inline bool grpc_framer_is_between_messages(const struct grpc_framer *framer)
{
    return framer->prefix_length == 0;
}
