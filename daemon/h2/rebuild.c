/* nghttp2 cannot load a state, so a new session is walked through a made-up conversation that ends
 * where the real one stands, with its output dropped. It need only learn the settings and which
 * streams are open or half-closed: windows and partial frames are ours.
 *
 * That rests on habits of nghttp2 which its manual does not promise:
 *
 * - A submitted frame comes out of the very next nghttp2_session_mem_send, which moves its stream
 *   on whether or not anyone sends the bytes. So its answer can be fed in at once.
 * - The stream ids that nghttp2_session_set_next_stream_id skips count as closed, not as idle.
 * - A late frame for a closed stream is ignored, though no record of that stream is kept.
 * - SETTINGS that lower the limit on streams below the number that are open close none of them. */
#include "h2/internal.h"

/* Each block begins by setting the HPACK table to 0, as the real peer has done or may yet do. */
static const uint8_t request_block[] = "\x20\x02\x07"
                                       "CONNECT"
                                       "\x01\x03"
                                       "a:1";
static const uint8_t response_block[] = "\x20\x88";

static void feed(struct h2_session *session, uint8_t type, uint8_t flags, int32_t id,
                 const uint8_t *body, size_t length)
{
    if (session->state == H2_REBUILDING)
        receive_frame(session, (struct frame_header){length, type, flags, id}, body, length);
}

static void feed_settings(struct h2_session *session, const nghttp2_settings_entry *entries,
                          size_t count)
{
    uint8_t body[32];
    ssize_t length = nghttp2_pack_settings_payload(body, sizeof body, entries, count);
    if (length < 0)
        session->fault = "impossible settings";
    else
        feed(session, NGHTTP2_SETTINGS, 0, 0, body, (size_t)length);
}

static void open_answered(struct h2_session *session, int32_t id)
{
    if (session->is_server) {
        feed(session, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, id, request_block,
             sizeof request_block - 1);
        if (nghttp2_session_find_stream(session->engine, id)) /* not if the session has failed */
            output_response(session, id, 200, NULL);
    } else if (nghttp2_session_set_next_stream_id(session->engine, id) == 0 &&
               output_request(session, &(struct connect_request){.authority = "a:1"}) == id) {
        feed(session, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, id, response_block,
             sizeof response_block - 1);
    }
}

static bool rebuild_stream(struct h2_session *session, const SavedStream *saved)
{
    if (saved->window > STREAM_MOST_WINDOW ||
        saved->unconsumed > 2 * (uint32_t)STREAM_MOST_WINDOW ||
        saved->credit < -STREAM_MOST_WINDOW || saved->credit > STREAM_MOST_WINDOW ||
        (saved->sent_end && saved->received_end))
        return false;
    open_answered(session, saved->id);
    if (saved->sent_end)
        output_end(session, saved->id);
    if (saved->received_end)
        feed(session, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, saved->id, NULL, 0);
    struct stream *stream = session->state == H2_REBUILDING ? stream_new(session, saved->id) : NULL;
    if (!stream)
        return false;
    stream->answered = true;
    stream->send_window = saved->send_window;
    stream->window = saved->window;
    stream->credit = saved->credit;
    stream->unconsumed = saved->unconsumed;
    stream->rounds = (uint8_t)saved->rounds;
    stream->sent_end = saved->sent_end;
    stream->received_end = saved->received_end;
    return true;
}

static bool rebuild_session(struct h2_session *session, const SavedTunnel *saved)
{
    int32_t highest = saved->highest_stream_id;
    if (highest < 0 || (highest > 0 && highest % 2 == 0) || !session_begin(session))
        return false;
    feed_settings(session,
                  &(nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, INT32_MAX}, 1);
    int32_t last = 0;
    for (size_t i = 0; i < saved->n_streams; i++) {
        int32_t id = saved->streams[i]->id;
        if (id <= last || id > highest || id % 2 == 0 ||
            !rebuild_stream(session, saved->streams[i]))
            return false;
        last = id;
    }
    /* Late frames for a closed stream are harmless only if nghttp2 knows that it once was open. */
    if (highest > last) {
        open_answered(session, highest);
        output_reset(session, highest, NGHTTP2_CANCEL);
    }
    session->highest_stream_id = highest;

    const nghttp2_settings_entry theirs[] = {
        {NGHTTP2_SETTINGS_HEADER_TABLE_SIZE, saved->theirs->header_table},
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, session->theirs.most_streams},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, session->theirs.stream_window},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, session->theirs.frame_bytes},
    };
    feed(session, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, NULL, 0);
    feed_settings(session, theirs, ARRAY_LENGTH(theirs));
    session->goaway_sent = saved->goaway_sent;
    session->goaway_stream_id = saved->goaway_stream_id;
    if (saved->goaway_sent && session->is_server)
        output_goaway(session, NGHTTP2_NO_ERROR);

    bool intact = session->state == H2_REBUILDING && !session->fault;
    const struct stream *stream = NULL;
    TAILQ_FOREACH (stream, &session->streams, listed)
        intact &= !stream->was_closed;
    return intact;
}

static bool restore_framer(struct framer *framer, const SavedFramer *saved,
                           uint32_t most_frame_bytes)
{
    if (saved->header.len != FRAME_HEADER_BYTES || saved->frame.len != FRAME_HEADER_BYTES ||
        saved->state > FRAMER_IN_UNKNOWN)
        return false;
    framer->most_frame_bytes = most_frame_bytes;
    framer->state = (enum framer_state)saved->state;
    framer->remaining = saved->remaining;
    framer->padding = (uint8_t)saved->padding;
    memcpy(framer->header_bytes, saved->header.data, FRAME_HEADER_BYTES);
    framer->frame = frame_header_read(saved->frame.data);
    framer->continuations = (uint8_t)saved->continuations;
    framer->block_open = saved->block_open;
    return (saved->held.len == 0 ||
            buffer_append(&framer->held, saved->held.data, saved->held.len)) &&
           framer_is_sound(framer);
}

static bool restore_fields(struct h2_session *session, const SavedTunnel *saved)
{
    const SavedHttp2Settings *ours = saved->ours;
    if (!ours || !saved->theirs || !saved->framer || saved->retirement > RETIREMENT_FINAL ||
        ours->stream_window == 0 || ours->stream_window > STREAM_MOST_WINDOW / 2 ||
        saved->owed > ours->tunnel_window || ours->tunnel_window > INT32_MAX ||
        (saved->closing && saved->n_streams > 0))
        return false;
    session->ours = (struct h2_settings){ours->stream_window, ours->tunnel_window,
                                         ours->frame_bytes, ours->most_streams};
    session->theirs = (struct h2_settings){saved->theirs->stream_window, 0,
                                           saved->theirs->frame_bytes, saved->theirs->most_streams};
    session->is_settled = session->is_acknowledged = true;
    session->send_window = saved->send_window;
    session->owed = saved->owed;
    session->peer_open_window = saved->peer_open_window;
    session->retirement = (enum retirement)saved->retirement;
    session->peer_goaway_code = saved->peer_goaway_code;
    session->sent_resets = (struct allowance){session->handler->now_us() / 1000,
                                              (int32_t)MIN(saved->sent_resets, INT16_MAX)};
    session->round_trip_us = saved->round_trip_us;
    return restore_framer(&session->framer, saved->framer, ours->frame_bytes) &&
           queue_append_shared(&session->frames, saved->frames.data, saved->frames.len);
}

bool h2_restore(struct h2_session *session, const SavedTunnel *saved)
{
    session_enter(session, H2_REBUILDING);
    if (!restore_fields(session, saved) || !rebuild_session(session, saved))
        return false;
    session_enter(session, saved->closing ? H2_CLOSED : H2_OPEN);
    return true;
}

void h2_announce_successor(struct h2_session *session)
{
    if (session->state == H2_OPEN)
        headroom_announce(session);
    h2_set_narrow(session, false);
}
