/* nghttp2 cannot load a state, so a new session is walked through a made-up conversation that ends
 * where the real one stands, with its output dropped. It need only learn the settings and which
 * streams are open or half-closed: windows and partial frames are ours. */
#include "base/settings.h"
#include "tunnel/internal.h"
#include "tunnel/saved_tunnel.h"

/* Each block begins by setting the HPACK table to 0, as the real peer has done or may yet do. */
static const uint8_t request_block[] = "\x20\x02\x07"
                                       "CONNECT"
                                       "\x01\x03"
                                       "a:1";
static const uint8_t response_block[] = "\x20\x88";

static void feed(struct tunnel *tunnel, uint8_t type, uint8_t flags, int32_t id,
                 const uint8_t *body, size_t length)
{
    if (tunnel->state == TUNNEL_OPEN)
        session_feed(tunnel, (struct frame_header){length, type, flags, id}, body, length);
}

static void feed_settings(struct tunnel *tunnel, const nghttp2_settings_entry *entries,
                          size_t count)
{
    uint8_t body[32];
    ssize_t length = nghttp2_pack_settings_payload(body, sizeof body, entries, count);
    if (length < 0)
        tunnel->fault = "impossible settings";
    else
        feed(tunnel, NGHTTP2_SETTINGS, 0, 0, body, (size_t)length);
}

static void open_answered(struct tunnel *tunnel, int32_t id)
{
    if (tunnel->is_server) {
        feed(tunnel, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, id, request_block,
             sizeof request_block - 1);
        if (nghttp2_session_find_stream(tunnel->session, id)) /* not if the session has failed */
            session_send_response(tunnel, id, 200, NULL);
    } else if (nghttp2_session_set_next_stream_id(tunnel->session, id) == 0 &&
               session_send_request(tunnel, &(struct connect_request){.authority = "a:1"}) == id) {
        feed(tunnel, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, id, response_block,
             sizeof response_block - 1);
    }
}

static bool rebuild_stream(struct tunnel *tunnel, const SavedStream *saved)
{
    if (saved->window > STREAM_MOST_WINDOW ||
        saved->unconsumed > 2 * (uint32_t)STREAM_MOST_WINDOW ||
        saved->credit < -STREAM_MOST_WINDOW || saved->credit > STREAM_MOST_WINDOW ||
        (saved->sent_end && saved->received_end))
        return false;
    open_answered(tunnel, saved->id);
    if (saved->sent_end)
        session_send_end(tunnel, saved->id);
    if (saved->received_end)
        feed(tunnel, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, saved->id, NULL, 0);
    struct stream *stream = tunnel->state == TUNNEL_OPEN ? stream_new(tunnel, saved->id) : NULL;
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

static bool rebuild_session(struct tunnel *tunnel, const SavedTunnel *saved)
{
    int32_t highest = saved->highest_stream_id;
    if (highest < 0 || (highest > 0 && highest % 2 == 0) || !session_start(tunnel))
        return false;
    feed_settings(tunnel,
                  &(nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, INT32_MAX}, 1);
    int32_t last = 0;
    for (size_t i = 0; i < saved->n_streams; i++) {
        int32_t id = saved->streams[i]->id;
        if (id <= last || id > highest || id % 2 == 0 || !rebuild_stream(tunnel, saved->streams[i]))
            return false;
        last = id;
    }
    /* Late frames for a closed stream are harmless only if nghttp2 knows that it once was open. */
    if (highest > last) {
        open_answered(tunnel, highest);
        session_send_reset(tunnel, highest, NGHTTP2_CANCEL);
    }
    tunnel->highest_stream_id = highest;

    const nghttp2_settings_entry theirs[] = {
        {NGHTTP2_SETTINGS_HEADER_TABLE_SIZE, saved->theirs->header_table},
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, tunnel->peer_most_streams},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, tunnel->peer_stream_window},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, tunnel->peer_frame_bytes},
    };
    feed(tunnel, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, NULL, 0);
    feed_settings(tunnel, theirs, ARRAY_LENGTH(theirs));
    tunnel->goaway_sent = saved->goaway_sent;
    tunnel->goaway_stream_id = saved->goaway_stream_id;
    if (saved->goaway_sent && tunnel->is_server)
        session_send_goaway(tunnel, NGHTTP2_NO_ERROR);

    bool intact = tunnel->state == TUNNEL_OPEN && !tunnel->fault;
    const struct stream *stream = NULL;
    TAILQ_FOREACH (stream, &tunnel->streams, listed)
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

static bool restore_fields(struct tunnel *tunnel, const SavedTunnel *saved)
{
    const SavedHttp2Settings *ours = saved->ours;
    if (!ours || !saved->theirs || !saved->framer || saved->retirement > RETIREMENT_FINAL ||
        ours->stream_window == 0 || ours->stream_window > STREAM_MOST_WINDOW / 2 ||
        saved->owed > ours->tunnel_window || ours->tunnel_window > INT32_MAX ||
        saved->partial_record.len >= TLS_MOST_RECORD || (saved->closing && saved->n_streams > 0))
        return false;
    tunnel->terms = (struct terms){ours->stream_window, ours->tunnel_window, ours->frame_bytes,
                                   ours->most_streams};
    tunnel->peer_stream_window = saved->theirs->stream_window;
    tunnel->peer_frame_bytes = saved->theirs->frame_bytes;
    tunnel->peer_most_streams = saved->theirs->most_streams;
    tunnel->settled = tunnel->terms_acknowledged = true;
    tunnel->send_window = saved->send_window;
    tunnel->owed = saved->owed;
    tunnel->peer_open_window = saved->peer_open_window;
    tunnel->retirement = (enum retirement)saved->retirement;
    tunnel->peer_goaway_code = saved->peer_goaway_code;
    tunnel->sent_resets =
        (struct allowance){worker_now_ms(), (int32_t)MIN(saved->sent_resets, INT16_MAX)};
    tunnel->round_trip_us = saved->round_trip_us;
    tunnel->notified_close = saved->notified_close;
    tunnel->write_shut = saved->write_shut;
    return address_restore(saved->peer, &tunnel->peer) &&
           address_restore(saved->local, &tunnel->local) &&
           restore_framer(&tunnel->framer, saved->framer, ours->frame_bytes) &&
           queue_append_shared(&tunnel->partial_record, saved->partial_record.data,
                               saved->partial_record.len) &&
           queue_append_shared(&tunnel->unsent, saved->unsent.data, saved->unsent.len) &&
           queue_append_shared(&tunnel->frames, saved->frames.data, saved->frames.len);
}

struct tunnel *tunnel_restore(const SavedTunnel *saved, struct descriptors *descriptors,
                              struct tunnel *outer, struct error *error)
{
    struct stream *carrier = outer ? stream_find(outer, saved->carrier_id) : NULL;
    struct tls_session *tls = tls_restore(saved->tls.data, saved->tls.len, error);
    if (!tls)
        return NULL;
    int fd = outer ? -1 : descriptors_take(descriptors, saved->descriptor_number);
    struct tunnel *tunnel = tunnel_new(fd, saved->is_server, tls, NULL);
    error_set(error, "a saved tunnel is malformed, or memory ran out");
    if (!tunnel)
        return NULL;
    tunnel->muted = true;
    tunnel->state = TUNNEL_OPEN;
    bool carried = carrier && !carrier->handler && !saved->is_server;
    if (!(fd >= 0 || carried) || !restore_fields(tunnel, saved) ||
        !rebuild_session(tunnel, saved)) {
        tunnel_forget(tunnel);
        return NULL;
    }
    if (carrier)
        wire_use_carrier(tunnel, carrier);
    if (saved->closing) {
        tunnel->state = TUNNEL_CLOSING;
        tunnel->closing_until_ms = worker_now_ms() + settings.ping_timeout_ms;
    }
    tunnel_set_listed(tunnel, false);
    return tunnel;
}
