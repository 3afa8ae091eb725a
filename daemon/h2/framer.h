/* Splits decrypted bytes into HTTP/2 frames. DATA streams through in pieces, unknown frames are
 * skipped, and every other frame comes out whole, HEADERS together with its CONTINUATIONs. So
 * nghttp2 never holds half a frame, and all partial state is here, where it can be saved. */
#pragma once

#include "base/buffer.h"

#include <openssl/bytestring.h>

enum {
    FRAME_HEADER_BYTES = 9,
    FRAMER_MOST_HELD_BYTES = 64 * 1024,
    FRAMER_MOST_CONTINUATIONS = 8,
    /* Our one extension, which headroom.c describes. */
    FRAME_OPEN_WINDOW = 0xf4,
    OPEN_WINDOW_BODY_BYTES = 8,
    OPEN_WINDOW_FRAME_BYTES = FRAME_HEADER_BYTES + OPEN_WINDOW_BODY_BYTES,
};

struct frame_header {
    uint32_t length;
    uint8_t type;
    uint8_t flags;
    int32_t stream_id;
};

struct frame_header frame_header_read(const uint8_t bytes[FRAME_HEADER_BYTES]);
void frame_header_write(uint8_t bytes[FRAME_HEADER_BYTES], struct frame_header header);
const char *frame_type_name(uint8_t type);

/* The numbers are part of the saved state. */
enum framer_state {
    FRAMER_IN_HEADER = 0,
    FRAMER_IN_PREFACE = 1,
    FRAMER_IN_PAD_LENGTH = 2,
    FRAMER_IN_DATA = 3,
    FRAMER_IN_PADDING = 4,
    FRAMER_IN_BODY = 5,
    FRAMER_IN_UNKNOWN = 6,
};

struct framer {
    enum framer_state state;
    uint32_t most_frame_bytes;
    uint32_t remaining; /* bytes until the state ends */
    uint8_t padding;
    uint8_t header_bytes[FRAME_HEADER_BYTES];
    uint8_t continuations;
    bool block_open;           /* a header block still lacks END_HEADERS */
    struct frame_header frame; /* the frame being read; for a header block, its first */
    struct buffer held;        /* what has come of a frame since its first header */
    uint32_t error_code;       /* after FRAMER_ERROR: the code for GOAWAY, */
    const char *error;         /* and the cause */
};

enum framer_event {
    FRAMER_NEED_MORE,
    FRAMER_BEGIN,    /* a frame's header is in header_bytes */
    FRAMER_DATA,     /* `piece` is payload of the DATA frame */
    FRAMER_DATA_END, /* the DATA frame is over */
    FRAMER_WHOLE,    /* `piece` is all that follows the header of `frame` */
    FRAMER_ERROR,
};

void framer_init(struct framer *framer, bool expect_preface, uint32_t most_frame_bytes);
/* Takes bytes from `input` up to the next event. `piece` lasts until the next call. */
enum framer_event framer_next(struct framer *framer, CBS *input, CBS *piece);
/* Whether a framer that was read from saved state is one that framer_next could have left. */
bool framer_is_sound(const struct framer *framer);
void framer_free(struct framer *framer);
