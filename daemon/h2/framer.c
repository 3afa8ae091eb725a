#include "h2/framer.h"

#include <nghttp2/nghttp2.h>

struct frame_header frame_header_read(const uint8_t bytes[FRAME_HEADER_BYTES])
{
    struct frame_header header = {0};
    uint32_t stream_id = 0;
    CBS cursor;
    CBS_init(&cursor, bytes, FRAME_HEADER_BYTES);
    CBS_get_u24(&cursor, &header.length);
    CBS_get_u8(&cursor, &header.type);
    CBS_get_u8(&cursor, &header.flags);
    CBS_get_u32(&cursor, &stream_id);
    header.stream_id = (int32_t)(stream_id & INT32_MAX);
    return header;
}

void frame_header_write(uint8_t bytes[FRAME_HEADER_BYTES], struct frame_header header)
{
    uint32_t length_and_type = htobe32(header.length << 8 | header.type);
    uint32_t stream_id = htobe32((uint32_t)header.stream_id);
    memcpy(bytes, &length_and_type, 4);
    bytes[4] = header.flags;
    memcpy(bytes + 5, &stream_id, 4);
}

const char *frame_type_name(uint8_t type)
{
    static const char *const names[] = {"DATA",          "HEADERS",      "PRIORITY", "RST_STREAM",
                                        "SETTINGS",      "PUSH_PROMISE", "PING",     "GOAWAY",
                                        "WINDOW_UPDATE", "CONTINUATION"};
    if (type == FRAME_OPEN_WINDOW)
        return "OPEN_WINDOW";
    return type < ARRAY_LENGTH(names) ? names[type] : "UNKNOWN";
}

static void enter(struct framer *framer, enum framer_state state, uint32_t length)
{
    framer->state = state;
    framer->remaining = length;
}

void framer_init(struct framer *framer, bool expect_preface, uint32_t most_frame_bytes)
{
    *framer = (struct framer){.most_frame_bytes = most_frame_bytes, .held.is_shared = true};
    if (expect_preface)
        enter(framer, FRAMER_IN_PREFACE, NGHTTP2_CLIENT_MAGIC_LEN);
    else
        enter(framer, FRAMER_IN_HEADER, FRAME_HEADER_BYTES);
}

static enum framer_event fail(struct framer *framer, uint32_t code, const char *cause)
{
    framer->error_code = code;
    framer->error = cause;
    return FRAMER_ERROR;
}

/* Their number is bounded as well as their size: empty ones cost a peer nothing. */
static enum framer_event begin_continuation(struct framer *framer, struct frame_header header)
{
    if (!framer->block_open || header.type != NGHTTP2_CONTINUATION ||
        header.stream_id != framer->frame.stream_id)
        return fail(framer, NGHTTP2_PROTOCOL_ERROR, "a misplaced or missing CONTINUATION");
    if (++framer->continuations > FRAMER_MOST_CONTINUATIONS)
        return fail(framer, NGHTTP2_ENHANCE_YOUR_CALM, "too many CONTINUATION frames");
    if (!buffer_append(&framer->held, framer->header_bytes, FRAME_HEADER_BYTES))
        return fail(framer, NGHTTP2_INTERNAL_ERROR, "out of memory");
    return FRAMER_BEGIN;
}

static bool is_known(struct frame_header header)
{
    return header.type <= NGHTTP2_CONTINUATION ||
           (header.type == FRAME_OPEN_WINDOW && header.length == OPEN_WINDOW_BODY_BYTES &&
            header.stream_id == 0);
}

static enum framer_event begin_frame(struct framer *framer)
{
    struct frame_header header = frame_header_read(framer->header_bytes);
    if (header.length > framer->most_frame_bytes)
        return fail(framer, NGHTTP2_FRAME_SIZE_ERROR, "a frame above the size limit");
    if (framer->block_open || header.type == NGHTTP2_CONTINUATION) {
        if (begin_continuation(framer, header) == FRAMER_ERROR)
            return FRAMER_ERROR;
    } else {
        framer->frame = header;
        framer->continuations = 0;
    }

    if (header.type == NGHTTP2_DATA) {
        bool padded = header.flags & NGHTTP2_FLAG_PADDED;
        if (padded && header.length == 0)
            return fail(framer, NGHTTP2_FRAME_SIZE_ERROR, "padded DATA of no length");
        framer->padding = 0;
        enter(framer, padded ? FRAMER_IN_PAD_LENGTH : FRAMER_IN_DATA, padded ? 1 : header.length);
    } else if (!is_known(header)) {
        enter(framer, FRAMER_IN_UNKNOWN, header.length);
    } else if (framer->held.length + header.length > FRAMER_MOST_HELD_BYTES) {
        return fail(framer, NGHTTP2_ENHANCE_YOUR_CALM, "headers or a control frame above 64 KiB");
    } else {
        framer->block_open =
            (header.type == NGHTTP2_HEADERS || header.type == NGHTTP2_PUSH_PROMISE ||
             header.type == NGHTTP2_CONTINUATION) &&
            !(header.flags & NGHTTP2_FLAG_END_HEADERS);
        enter(framer, FRAMER_IN_BODY, header.length);
    }
    return FRAMER_BEGIN;
}

static enum framer_event take_body(struct framer *framer, CBS *piece)
{
    bool complete = framer->remaining == 0 && !framer->block_open;
    if (framer->remaining == 0)
        enter(framer, FRAMER_IN_HEADER, FRAME_HEADER_BYTES);
    if (complete && framer->held.length == 0)
        return FRAMER_WHOLE; /* the usual case: no copy */
    if (!buffer_append(&framer->held, CBS_data(piece), CBS_len(piece)))
        return fail(framer, NGHTTP2_INTERNAL_ERROR, "out of memory");
    CBS_init(piece, framer->held.data, framer->held.length);
    return complete ? FRAMER_WHOLE : FRAMER_NEED_MORE;
}

/* Handles `piece`, the bytes just taken for the present state. NEED_MORE means "no event". */
static enum framer_event take(struct framer *framer, CBS *piece)
{
    size_t length = CBS_len(piece);
    bool last = framer->remaining == 0;
    switch (framer->state) {
    case FRAMER_IN_PREFACE: {
        size_t offset = NGHTTP2_CLIENT_MAGIC_LEN - framer->remaining - length;
        if (memcmp(CBS_data(piece), &NGHTTP2_CLIENT_MAGIC[offset], length) != 0)
            return fail(framer, NGHTTP2_PROTOCOL_ERROR, "the peer does not speak HTTP/2");
        break;
    }
    case FRAMER_IN_HEADER:
        memcpy(framer->header_bytes + FRAME_HEADER_BYTES - framer->remaining - length,
               CBS_data(piece), length);
        return last ? begin_frame(framer) : FRAMER_NEED_MORE;
    case FRAMER_IN_PAD_LENGTH:
        framer->padding = CBS_data(piece)[0];
        if (framer->padding >= framer->frame.length)
            return fail(framer, NGHTTP2_PROTOCOL_ERROR, "padding longer than its frame");
        enter(framer, FRAMER_IN_DATA, framer->frame.length - 1 - framer->padding);
        return FRAMER_NEED_MORE;
    case FRAMER_IN_DATA:
        if (last)
            enter(framer, FRAMER_IN_PADDING, framer->padding);
        return length > 0 ? FRAMER_DATA : FRAMER_NEED_MORE;
    case FRAMER_IN_PADDING:
        if (last)
            enter(framer, FRAMER_IN_HEADER, FRAME_HEADER_BYTES);
        return last ? FRAMER_DATA_END : FRAMER_NEED_MORE;
    case FRAMER_IN_BODY:
        return take_body(framer, piece);
    case FRAMER_IN_UNKNOWN:
        break;
    }
    if (last)
        enter(framer, FRAMER_IN_HEADER, FRAME_HEADER_BYTES);
    return FRAMER_NEED_MORE;
}

enum framer_event framer_next(struct framer *framer, CBS *input, CBS *piece)
{
    if (framer->held.data && framer->state == FRAMER_IN_HEADER && !framer->block_open)
        buffer_free(&framer->held);
    while (CBS_len(input) > 0 || framer->remaining == 0) {
        size_t length = MIN(CBS_len(input), framer->remaining);
        CBS_get_bytes(input, piece, length);
        framer->remaining -= length;
        enum framer_event event = take(framer, piece);
        if (event != FRAMER_NEED_MORE)
            return event;
    }
    return FRAMER_NEED_MORE;
}

bool framer_is_sound(const struct framer *framer)
{
    uint32_t most = framer->frame.length;
    if (framer->state == FRAMER_IN_HEADER)
        most = FRAME_HEADER_BYTES;
    else if (framer->state == FRAMER_IN_PAD_LENGTH)
        most = 1;
    else if (framer->state == FRAMER_IN_BODY)
        most = FRAMER_MOST_HELD_BYTES;
    return framer->state <= FRAMER_IN_UNKNOWN && framer->state != FRAMER_IN_PREFACE &&
           framer->remaining > 0 && framer->remaining <= most &&
           framer->frame.length <= framer->most_frame_bytes && framer->frame.stream_id >= 0 &&
           framer->held.length <= FRAMER_MOST_HELD_BYTES;
}

void framer_free(struct framer *framer)
{
    buffer_free(&framer->held);
}
