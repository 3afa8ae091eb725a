#include "tunnel/notes.h"

#include "tunnel/internal.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    HEADER_OVERHEAD = 32
}; /* RFC 9113, 6.5.2 */

void notes_clear(struct notes *notes)
{
    memset(notes, 0, offsetof(struct notes, violation));
    notes->violation[0] = notes->authority[0] = notes->baggage[0] = '\0';
    notes->forwarded[0] = notes->traceparent[0] = notes->network[0] = '\0';
}

static const char *present(const char *text)
{
    return text[0] ? text : NULL;
}

struct connect_request notes_request(const struct notes *notes)
{
    return (struct connect_request){
        .authority = notes->authority,
        .baggage = present(notes->baggage),
        .forwarded = present(notes->forwarded),
        .traceparent = present(notes->traceparent),
        .network = notes->has_network ? notes->network : NULL,
    };
}

static void keep_first(char *field, size_t size, const char *value, size_t length)
{
    if (field[0] == '\0' && length < size)
        memcpy(field, value, length + 1);
}

static void keep_all(char *field, size_t size, const char *value, size_t length)
{
    size_t used = strlen(field);
    if (used + 1 + length >= size)
        return;
    if (used > 0)
        field[used++] = ',';
    memcpy(field + used, value, length + 1);
}

/* nghttp2 resets a stream with a malformed name or value, and ends each good one with a NUL. */
static int on_header(UNUSED nghttp2_session *session, UNUSED const nghttp2_frame *frame,
                     const uint8_t *name_bytes, size_t name_length, const uint8_t *value_bytes,
                     size_t length, UNUSED uint8_t flags, void *user_data)
{
    struct notes *notes = ((struct tunnel *)user_data)->notes;
    const char *name = (const char *)name_bytes;
    const char *value = (const char *)value_bytes;
    notes->header_bytes += name_length + length + HEADER_OVERHEAD;
    if (notes->header_bytes > NOTES_MOST_HEADER_BYTES)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (strcmp(name, ":method") == 0) {
        notes->is_connect = strcmp(value, "CONNECT") == 0;
    } else if (strcmp(name, ":status") == 0) {
        notes->status = (unsigned)strtoul(value, NULL, 10);
    } else if (strcmp(name, ":authority") == 0) {
        keep_first(notes->authority, sizeof notes->authority, value, length);
    } else if (strcmp(name, "baggage") == 0) {
        keep_all(notes->baggage, sizeof notes->baggage, value, length);
    } else if (strcmp(name, "forwarded") == 0) {
        keep_first(notes->forwarded, sizeof notes->forwarded, value, length);
    } else if (strcmp(name, "traceparent") == 0) {
        keep_first(notes->traceparent, sizeof notes->traceparent, value, length);
    } else if (strcmp(name, "x-forwarded-network") == 0) {
        notes->has_network = true;
        keep_first(notes->network, sizeof notes->network, value, length);
    }
    return 0;
}

static int on_frame_received(UNUSED nghttp2_session *session, const nghttp2_frame *frame,
                             void *user_data)
{
    struct notes *notes = ((struct tunnel *)user_data)->notes;
    if (!notes)
        return 0;
    uint8_t type = frame->hd.type;
    notes->accepted = true;
    notes->is_request = type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
    notes->ended = (type == NGHTTP2_HEADERS || type == NGHTTP2_DATA) &&
                   frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (type == NGHTTP2_GOAWAY)
        notes->goaway_code = frame->goaway.error_code;
    return 0;
}

static int on_frame_sent(UNUSED nghttp2_session *session, const nghttp2_frame *frame,
                         void *user_data)
{
    struct notes *notes = ((struct tunnel *)user_data)->notes;
    if (notes && frame->hd.type == NGHTTP2_GOAWAY) {
        const nghttp2_goaway *goaway = &frame->goaway;
        snprintf(notes->violation, sizeof notes->violation, "%s: %.*s",
                 nghttp2_http2_strerror(goaway->error_code), (int)goaway->opaque_data_len,
                 goaway->opaque_data ? (const char *)goaway->opaque_data : "");
    }
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t stream_id, uint32_t code,
                            UNUSED void *user_data)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(session, stream_id);
    if (stream) {
        stream->was_closed = true;
        stream->reset_code = code;
    }
    return 0;
}

void notes_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
}
