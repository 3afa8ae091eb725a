#include "h2/frame_report.h"

#include "h2/internal.h"

enum {
    HEADER_OVERHEAD = 32 /* RFC 9113, 6.5.2 */
};

void frame_report_clear(struct frame_report *report)
{
    memset(report, 0, offsetof(struct frame_report, violation));
    report->violation[0] = report->authority[0] = report->baggage[0] = '\0';
    report->forwarded[0] = report->traceparent[0] = report->network[0] = '\0';
}

static const char *present(const char *text)
{
    return text[0] ? text : NULL;
}

struct connect_request frame_report_request(const struct frame_report *report)
{
    return (struct connect_request){
        .authority = report->authority,
        .baggage = present(report->baggage),
        .forwarded = present(report->forwarded),
        .traceparent = present(report->traceparent),
        .network = report->has_network ? report->network : NULL,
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
    struct frame_report *report = ((struct h2_session *)user_data)->report;
    const char *name = (const char *)name_bytes;
    const char *value = (const char *)value_bytes;
    report->header_bytes += name_length + length + HEADER_OVERHEAD;
    if (report->header_bytes > MOST_HEADER_BYTES)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (strcmp(name, ":method") == 0) {
        report->is_connect = strcmp(value, "CONNECT") == 0;
    } else if (strcmp(name, ":status") == 0) {
        report->status = (unsigned)strtoul(value, NULL, 10);
    } else if (strcmp(name, ":authority") == 0) {
        keep_first(report->authority, sizeof report->authority, value, length);
    } else if (strcmp(name, "baggage") == 0) {
        keep_all(report->baggage, sizeof report->baggage, value, length);
    } else if (strcmp(name, "forwarded") == 0) {
        keep_first(report->forwarded, sizeof report->forwarded, value, length);
    } else if (strcmp(name, "traceparent") == 0) {
        keep_first(report->traceparent, sizeof report->traceparent, value, length);
    } else if (strcmp(name, "x-forwarded-network") == 0) {
        report->has_network = true;
        keep_first(report->network, sizeof report->network, value, length);
    }
    return 0;
}

static int on_frame_received(UNUSED nghttp2_session *session, const nghttp2_frame *frame,
                             void *user_data)
{
    struct frame_report *report = ((struct h2_session *)user_data)->report;
    if (!report)
        return 0;
    uint8_t type = frame->hd.type;
    report->accepted = true;
    report->is_request = type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
    report->ended = (type == NGHTTP2_HEADERS || type == NGHTTP2_DATA) &&
                    frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (type == NGHTTP2_GOAWAY)
        report->goaway_code = frame->goaway.error_code;
    return 0;
}

static int on_frame_sent(UNUSED nghttp2_session *session, const nghttp2_frame *frame,
                         void *user_data)
{
    struct frame_report *report = ((struct h2_session *)user_data)->report;
    if (report && frame->hd.type == NGHTTP2_GOAWAY) {
        const nghttp2_goaway *goaway = &frame->goaway;
        snprintf(report->violation, sizeof report->violation, "%s: %.*s",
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

void frame_report_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
}
