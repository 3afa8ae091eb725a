#include "tunnel/saved_tunnel.h"

#include "base/settings.h"
#include "tunnel/internal.h"

#include <stdlib.h>

SavedAddress *address_save(const struct address *address, struct arena *arena)
{
    SavedAddress *saved = arena_message(arena, &saved_address__descriptor);
    if (saved) {
        saved->ip = arena_copy(arena, &address->ip, sizeof address->ip);
        saved->port = address->port;
    }
    return saved;
}

bool address_restore(const SavedAddress *saved, struct address *out)
{
    if (!saved || saved->port > UINT16_MAX)
        return false;
    out->port = (uint16_t)saved->port;
    return ip_from_bytes(saved->ip.data, saved->ip.len, &out->ip);
}

struct stream *tunnel_next_stream(const struct tunnel *tunnel, const struct stream *stream)
{
    return stream ? TAILQ_NEXT(stream, listed) : TAILQ_FIRST(&tunnel->streams);
}

struct stream *tunnel_find_stream(const struct tunnel *tunnel, int32_t id)
{
    return stream_find(tunnel, id);
}

int32_t stream_id(const struct stream *stream)
{
    return stream->id;
}

void *stream_owner(const struct stream *stream)
{
    return stream->handler ? stream->owner : NULL;
}

struct stream *stream_new_ended(void)
{
    return calloc(1, sizeof(struct stream));
}

unsigned *tunnel_mark(struct tunnel *tunnel)
{
    return &tunnel->mark;
}

static enum mobility own_mobility(const struct tunnel *tunnel)
{
    bool closing_inside =
        tunnel->state == TUNNEL_CLOSING && tunnel->is_inner && tunnel->reason == REASON_NONE;
    if ((tunnel->state >= TUNNEL_CLOSING && !closing_inside) || tunnel->fault ||
        tunnel->write_failed)
        return tunnel->is_inner ? MOBILITY_LATER : MOBILITY_NEVER;
    if (!tunnel->settled || !tunnel->terms_acknowledged || tunnel->earlier_stream_window != 0)
        return MOBILITY_LATER;
    return tls_can_save(tunnel->tls) ? MOBILITY_READY : MOBILITY_NEVER;
}

/* Whether a stream that this one is, or carries, still awaits its answer. */
static bool is_being_set_up(const struct stream *stream)
{
    const struct tunnel *inner = stream_inner_tunnel(stream);
    const struct stream *inside = inner ? TAILQ_FIRST(&inner->streams) : NULL;
    return !stream->answered || (inner && !inner->settled) || (inside && !inside->answered);
}

enum mobility tunnel_mobility(const struct tunnel *tunnel)
{
    enum mobility worst = own_mobility(tunnel);
    const struct stream *stream = NULL;
    TAILQ_FOREACH (stream, &tunnel->streams, listed) {
        const struct tunnel *inner = stream_inner_tunnel(stream);
        if (is_being_set_up(stream))
            worst = MAX(worst, MOBILITY_LATER);
        if (inner)
            worst = MAX(worst, own_mobility(inner));
    }
    return worst;
}

void tunnel_clear_for_saving(struct tunnel *tunnel)
{
    /* With no flow to save, a refusal gains nothing, and would use up a slow CONNECT's retries. */
    struct stream *stream = TAILQ_FIRST(&tunnel->streams);
    while (stream && is_being_set_up(stream))
        stream = TAILQ_NEXT(stream, listed);
    if (tunnel->state != TUNNEL_OPEN || !stream)
        return;
    tunnel->is_leaving = true;
    stream = TAILQ_FIRST(&tunnel->streams);
    while (stream) {
        if (!is_being_set_up(stream)) {
            stream = TAILQ_NEXT(stream, listed);
            continue;
        }
        session_send_reset(tunnel, stream->id,
                           tunnel->is_server ? NGHTTP2_REFUSED_STREAM : NGHTTP2_CANCEL);
        stream_on_reset(stream, REASON_REFUSED_STREAM, "its tunnel moved to a successor first");
        stream = TAILQ_FIRST(&tunnel->streams); /* the owner may have closed any other */
    }
}

static SavedHttp2Settings *save_terms(struct terms terms, uint32_t header_table,
                                      struct arena *arena)
{
    SavedHttp2Settings *saved = arena_message(arena, &saved_http2_settings__descriptor);
    if (saved) {
        saved->stream_window = terms.stream_window;
        saved->tunnel_window = terms.tunnel_window;
        saved->frame_bytes = terms.frame_bytes;
        saved->most_streams = terms.most_streams;
        saved->header_table = header_table;
    }
    return saved;
}

static SavedFramer *save_framer(const struct framer *framer, struct arena *arena)
{
    SavedFramer *saved = arena_message(arena, &saved_framer__descriptor);
    if (!saved)
        return NULL;
    uint8_t frame[FRAME_HEADER_BYTES];
    frame_header_write(frame, framer->frame);
    saved->state = framer->state;
    saved->remaining = framer->remaining;
    saved->padding = framer->padding;
    saved->header = arena_copy(arena, framer->header_bytes, FRAME_HEADER_BYTES);
    saved->frame = arena_copy(arena, frame, FRAME_HEADER_BYTES);
    saved->continuations = framer->continuations;
    saved->block_open = framer->block_open;
    saved->held = arena_copy(arena, framer->held.data, framer->held.length);
    return saved;
}

static SavedStream *save_stream(const struct stream *stream, struct arena *arena)
{
    SavedStream *saved = arena_message(arena, &saved_stream__descriptor);
    if (!saved)
        return NULL;
    saved->id = stream->id;
    saved->send_window = stream->send_window;
    saved->window = stream->window;
    saved->credit = stream->credit;
    saved->unconsumed = stream->unconsumed;
    saved->rounds = stream->rounds;
    saved->sent_end = stream->sent_end;
    saved->received_end = stream->received_end;
    return saved;
}

/* They end by taking back our OPEN_WINDOW frame, and a successor that knows the frame repeats it.
 * One that does not would wait for the peer to use the headroom, and the peer for more credit. */
static ProtobufCBinaryData save_frames(const struct tunnel *tunnel, struct arena *arena)
{
    size_t queued = tunnel->frames.length;
    if (tunnel->state != TUNNEL_OPEN)
        return arena_copy_queue(arena, &tunnel->frames);
    uint8_t *bytes = arena_allocate(arena, queued + OPEN_WINDOW_FRAME_BYTES, 1);
    if (!bytes)
        return (ProtobufCBinaryData){0};
    queue_copy(&tunnel->frames, bytes, queued);
    headroom_write_frame(bytes + queued, 0);
    return (ProtobufCBinaryData){queued + OPEN_WINDOW_FRAME_BYTES, bytes};
}

SavedTunnel *tunnel_save(const struct tunnel *tunnel, struct arena *arena,
                         struct descriptors *descriptors)
{
    struct buffer tls = {0};
    SavedTunnel *saved = arena_message(arena, &saved_tunnel__descriptor);
    SavedStream **streams = arena_allocate(arena, tunnel->stream_count, sizeof(SavedStream *));
    if (arena->failed || !tls_save(tunnel->tls, &tls))
        return NULL;
    saved->tls = arena_copy(arena, tls.data, tls.length);
    buffer_wipe(&tls);

    saved->descriptor_number = descriptors_add(descriptors, tunnel->socket.fd);
    saved->carrier_id = tunnel->carrier ? tunnel->carrier->id : 0;
    saved->is_server = tunnel->is_server;
    saved->peer = address_save(&tunnel->peer, arena);
    saved->local = address_save(&tunnel->local, arena);
    saved->partial_record = arena_copy_queue(arena, &tunnel->partial_record);
    saved->unsent = arena_copy_queue(arena, &tunnel->unsent);
    saved->frames = save_frames(tunnel, arena);
    saved->framer = save_framer(&tunnel->framer, arena);
    saved->ours = save_terms(tunnel->terms, 0, arena);
    saved->theirs = save_terms(
        (struct terms){tunnel->peer_stream_window, 0, tunnel->peer_frame_bytes,
                       tunnel->peer_most_streams},
        nghttp2_session_get_remote_settings(tunnel->session, NGHTTP2_SETTINGS_HEADER_TABLE_SIZE),
        arena);
    saved->streams = streams;
    const struct stream *stream = NULL;
    TAILQ_FOREACH (stream, &tunnel->streams, listed)
        streams[saved->n_streams++] = save_stream(stream, arena);
    saved->highest_stream_id = tunnel->highest_stream_id;
    saved->send_window = tunnel->send_window;
    saved->owed = tunnel->owed;
    saved->peer_open_window = tunnel->peer_open_window;
    saved->retirement = tunnel->retirement;
    saved->goaway_sent = tunnel->goaway_sent;
    saved->goaway_stream_id = tunnel->goaway_stream_id;
    saved->peer_goaway_code = tunnel->peer_goaway_code;
    saved->sent_resets = (uint32_t)tunnel->sent_resets.used;
    saved->round_trip_us = tunnel->round_trip_us;
    saved->closing = tunnel->state == TUNNEL_CLOSING;
    saved->notified_close = tunnel->notified_close;
    saved->write_shut = tunnel->write_shut;
    return arena->failed || descriptors->fds.failed ? NULL : saved;
}
