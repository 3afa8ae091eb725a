/* Acts on the peer's frames. Any owner that is called may close any stream, or the whole session.
 */
#include "h2/frame_report.h"
#include "h2/internal.h"

ssize_t engine_give_frame(struct h2_session *session, struct frame_header header,
                          const uint8_t *body, size_t length)
{
    uint8_t header_bytes[FRAME_HEADER_BYTES];
    frame_header_write(header_bytes, header);
    ssize_t result = nghttp2_session_mem_recv(session->engine, header_bytes, sizeof header_bytes);
    return result < 0 || length == 0 ? result
                                     : nghttp2_session_mem_recv(session->engine, body, length);
}

static void on_request(struct h2_session *session, int32_t id, const struct frame_report *report)
{
    struct stream *stream = stream_new(session, id);
    if (!stream) {
        output_reset(session, id, NGHTTP2_REFUSED_STREAM);
        return;
    }
    stream->received_end = report->ended;
    if (!report->is_connect) {
        stream_respond(stream, 400, NULL);
        stream_close(stream, REASON_BAD_REQUEST);
        flood_tolerate(session);
        return;
    }
    struct connect_request request = frame_report_request(report);
    session->handler->on_request(session->owner, stream, &request);
    if (report->ended && stream->session)
        stream_on_end(stream);
}

static void on_stream_frame(struct stream *stream, const struct frame_report *report)
{
    /* nghttp2 lets any three digits through, and an owner expects no end before a response. */
    bool is_final = report->status / 100 != 1 || report->ended;
    if (!stream->session->is_server && is_final && !stream->answered && stream->handler) {
        stream->answered = report->status / 100 == 2;
        stream->handler->on_response(stream->owner, report->status,
                                     frame_report_request(report).baggage);
    }
    if (report->ended && stream->session)
        stream_on_end(stream);
}

static void on_settings(struct h2_session *session)
{
    nghttp2_session *engine = session->engine;
    bool first = !session->is_settled;
    session->is_settled = true;
    session->theirs.frame_bytes =
        nghttp2_session_get_remote_settings(engine, NGHTTP2_SETTINGS_MAX_FRAME_SIZE);
    session->theirs.most_streams =
        nghttp2_session_get_remote_settings(engine, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    data_on_initial_window(
        session, nghttp2_session_get_remote_settings(engine, NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE));
    if (session->state == H2_OPEN)
        session->handler->on_settings(session->owner, first);
}

static void on_probe_answered(struct h2_session *session, bool was_ping)
{
    if (session->probe_sent_us != 0)
        credit_note_round_trip(session, session->handler->now_us() - session->probe_sent_us);
    session->probe_sent_us = 0;
    session->is_acknowledged |= !was_ping;
    if (was_ping) {
        h2_finish_retiring(session);
        session->handler->on_pulse(session->owner);
    }
}

static void on_stream_closed(struct h2_session *session, struct stream *stream)
{
    uint32_t code = stream->reset_code;
    bool early = !stream->answered;
    /* A local dial is answered at once, but the answer leaves only after the present read. */
    bool unseen = early || stream->id > session->earlier_stream_id;
    /* REFUSED_STREAM promises that nothing was done, so the flow may try again. After the peer's
     * END_STREAM, a mild reset only means "stop sending" (RFC 9113, 8.1). */
    enum reason reason = REASON_RESET;
    if (early && !session->is_server && code == NGHTTP2_REFUSED_STREAM)
        reason = REASON_REFUSED_STREAM;
    else if (stream->received_end && (code == NGHTTP2_NO_ERROR || code == NGHTTP2_CANCEL))
        reason = REASON_NONE;
    char cause[64];
    snprintf(cause, sizeof cause, "the peer reset the stream: %s", nghttp2_http2_strerror(code));
    stream_on_reset(stream, reason, cause);
    if (unseen && session->is_server)
        flood_on_early_reset(session);
}

/* Tells the owners of the streams that nghttp2 has closed. Each may close any other stream. */
static void report_closed_streams(struct h2_session *session, struct stream *likely, bool several)
{
    if (likely && likely->session && likely->was_closed)
        on_stream_closed(session, likely);
    struct stream *stream = several ? TAILQ_FIRST(&session->streams) : NULL;
    while (stream) {
        bool closed = stream->was_closed;
        if (closed)
            on_stream_closed(session, stream);
        stream = closed ? TAILQ_FIRST(&session->streams) : TAILQ_NEXT(stream, listed);
    }
}

static void act_on(struct h2_session *session, struct frame_header header, struct stream *stream,
                   const struct frame_report *report)
{
    bool ack = header.flags & NGHTTP2_FLAG_ACK;
    if (report->is_request) {
        on_request(session, header.stream_id, report);
    } else if (header.type == NGHTTP2_HEADERS && stream && stream->session &&
               (session->is_server || stream->answered)) {
        /* RFC 9113, 8.5. Its END_STREAM would pass for the application's FIN. */
        stream_reject(stream, NGHTTP2_PROTOCOL_ERROR, "the peer sent trailers");
    } else if (header.type == NGHTTP2_HEADERS || header.type == NGHTTP2_DATA) {
        if (stream && stream->session)
            on_stream_frame(stream, report);
    } else if (header.type == NGHTTP2_SETTINGS && !ack) {
        on_settings(session);
    } else if (header.type == NGHTTP2_SETTINGS || (header.type == NGHTTP2_PING && ack)) {
        on_probe_answered(session, header.type == NGHTTP2_PING);
    } else if (header.type == NGHTTP2_GOAWAY) {
        session->peer_goaway_code = report->goaway_code;
        session->retirement = RETIREMENT_FINAL;
        session_on_stream_gone(session);
    }
}

void receive_frame(struct h2_session *session, struct frame_header header, const uint8_t *body,
                   size_t length)
{
    struct stream *stream = header.stream_id ? h2_find_stream(session, header.stream_id) : NULL;
    struct frame_report report;
    frame_report_clear(&report);
    session->report = &report;
    ssize_t result = engine_give_frame(session, header, body, length);
    if (result >= 0)
        output_submitted(session, 0);
    session->report = NULL;

    if (result < 0) {
        session_violation(session, NGHTTP2_PROTOCOL_ERROR, nghttp2_strerror((int)result));
    } else if (report.violation[0]) {
        session_fail(session, report.violation);
    } else if (session->state != H2_REBUILDING) {
        /* A client that waits for its answers cannot have more requests in one read than it may
         * have streams. Each costs a dial, and one read can hold thousands. */
        if (report.is_request && (++session->fresh_requests > session->ours.most_streams ||
                                  session->stream_count >= session->ours.most_streams)) {
            output_reset(session, header.stream_id, NGHTTP2_REFUSED_STREAM);
            report.accepted = false;
        }
        /* A stream's last frame, a request and a response are work. The rest could be a flood. */
        bool useful = report.accepted && (report.is_request || (stream && stream->was_closed) ||
                                          report.ended || report.status >= 200);
        if (report.accepted)
            act_on(session, header, stream, &report);
        report_closed_streams(session, stream, header.type == NGHTTP2_GOAWAY);
        /* Resets that cross ours on the wire are as many as the streams that we have closed. */
        if (useful)
            flood_forgive(session, 1);
        else
            flood_tolerate(session);
    }
}

static void on_frame_begin(struct h2_session *session)
{
    struct frame_header header = frame_header_read(session->framer.header_bytes);
    frame_log(session, "in", header);
    if (!session->is_settled && header.type != NGHTTP2_SETTINGS)
        session_violation(session, NGHTTP2_PROTOCOL_ERROR, "the first frame is not SETTINGS");
    else if (header.type == NGHTTP2_DATA)
        data_on_begin(session);
    else if (header.type > NGHTTP2_CONTINUATION)
        flood_tolerate(session);
}

/* Priorities are ignored, and kept from nghttp2, which would keep a record of each. */
static void on_priority(struct h2_session *session, int32_t stream_id, CBS *body)
{
    uint32_t parent = 0;
    bool is_sized = CBS_get_u32(body, &parent) && CBS_len(body) == 1;
    if (stream_id != 0 && is_sized && (int32_t)(parent & INT32_MAX) != stream_id) {
        flood_tolerate(session);
        return;
    }
    /* RFC 9113, 6.3. A stream that is not open cannot be reset. */
    static const char cause[] = "the peer sent a malformed PRIORITY frame";
    uint32_t code = is_sized || stream_id == 0 ? NGHTTP2_PROTOCOL_ERROR : NGHTTP2_FRAME_SIZE_ERROR;
    struct stream *stream = h2_find_stream(session, stream_id);
    if (stream)
        stream_reject(stream, code, cause);
    else if (stream_was_opened(session, stream_id))
        flood_tolerate(session);
    else
        session_violation(session, code, cause);
}

static void on_whole_frame(struct h2_session *session, CBS *body)
{
    struct frame_header header = session->framer.frame;
    uint32_t increment = 0;
    if (header.type == NGHTTP2_WINDOW_UPDATE) {
        if (!CBS_get_u32(body, &increment) || CBS_len(body) != 0)
            session_violation(session, NGHTTP2_FRAME_SIZE_ERROR,
                              "a WINDOW_UPDATE of the wrong size");
        else if (flood_tolerate(session))
            data_on_window_update(session, header.stream_id, increment & INT32_MAX);
    } else if (header.type == NGHTTP2_PRIORITY) {
        on_priority(session, header.stream_id, body);
    } else if (header.type == NGHTTP2_PUSH_PROMISE) {
        session_violation(session, NGHTTP2_PROTOCOL_ERROR, "server push is not allowed");
    } else if (header.type == FRAME_OPEN_WINDOW) {
        headroom_on_frame(session, body);
    } else if (!headroom_take_acknowledgement(session, header)) {
        if (header.type == NGHTTP2_HEADERS && session->is_server && header.stream_id % 2 == 1)
            session->highest_stream_id = MAX(session->highest_stream_id, header.stream_id);
        receive_frame(session, header, CBS_data(body), CBS_len(body));
    }
}

/* Whether the event only continues the payload, and so need not wait for its delivery. */
static bool continues(const struct payload *payload, const struct framer *framer,
                      enum framer_event event)
{
    if (event == FRAMER_BEGIN)
        return framer->frame.type == NGHTTP2_DATA && framer->frame.stream_id == payload->stream->id;
    return event == FRAMER_DATA || (event == FRAMER_DATA_END && framer->frame.flags == 0);
}

void h2_receive(struct h2_session *session, uint8_t *bytes, size_t length)
{
    CBS input;
    CBS piece;
    struct payload payload = {0};
    CBS_init(&input, bytes, length);
    session->earlier_stream_id = session->highest_stream_id;
    session->fresh_requests = 0;
    while (session->state == H2_OPEN && !session->fault) {
        enum framer_event event = framer_next(&session->framer, &input, &piece);
        if (payload.stream && !continues(&payload, &session->framer, event))
            data_deliver(&payload);
        switch (session->state == H2_OPEN ? event : FRAMER_NEED_MORE) {
        case FRAMER_NEED_MORE:
            return;
        case FRAMER_BEGIN:
            on_frame_begin(session);
            break;
        case FRAMER_DATA:
            data_on_bytes(session, &payload, bytes + (CBS_data(&piece) - bytes), CBS_len(&piece));
            break;
        case FRAMER_DATA_END:
            data_on_end(session);
            break;
        case FRAMER_WHOLE:
            on_whole_frame(session, &piece);
            break;
        case FRAMER_ERROR:
            session_violation(session, session->framer.error_code, session->framer.error);
            break;
        }
    }
}
