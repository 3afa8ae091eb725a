#include "grpc/grpc_framer.h"

enum grpc_framing grpc_framer_next(struct grpc_framer *framer, CBS *input, CBS *piece)
{
    while (framer->prefix_length < GRPC_PREFIX_BYTES) {
        if (!CBS_get_u8(input, &framer->prefix[framer->prefix_length]))
            return GRPC_FRAMING_NEED_MORE;
        /* The compression flag, the first byte, is shifted out by the other four. */
        framer->remaining = framer->remaining << 8 | framer->prefix[framer->prefix_length++];
    }
    if (framer->prefix[0] != 0)
        return GRPC_FRAMING_COMPRESSED;
    if (framer->remaining > framer->most_bytes)
        return GRPC_FRAMING_TOO_LARGE;

    size_t length = MIN(framer->remaining, CBS_len(input));
    CBS_get_bytes(input, piece, length);
    framer->remaining -= (uint32_t)length;
    if (framer->remaining > 0)
        return length > 0 ? GRPC_FRAMING_PIECE : GRPC_FRAMING_NEED_MORE;
    framer->prefix_length = 0;
    return GRPC_FRAMING_LAST_PIECE;
}
