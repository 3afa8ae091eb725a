#include "h2/internal.h"

struct stream *h2_next_stream(const struct h2_session *session, const struct stream *stream)
{
    return stream ? TAILQ_NEXT(stream, listed) : TAILQ_FIRST(&session->streams);
}

int32_t stream_id(const struct stream *stream)
{
    return stream->id;
}

bool stream_is_answered(const struct stream *stream)
{
    return stream->answered;
}

void stream_refuse(struct stream *stream, const char *cause)
{
    output_reset(stream->session, stream->id,
                 stream->session->is_server ? NGHTTP2_REFUSED_STREAM : NGHTTP2_CANCEL);
    stream_on_reset(stream, REASON_REFUSED_STREAM, cause);
}

struct stream *stream_new_ended(void)
{
    return calloc(1, sizeof(struct stream));
}

bool h2_can_save(const struct h2_session *session)
{
    return session->is_settled && session->is_acknowledged && session->earlier_stream_window == 0;
}

static SavedHttp2Settings *save_settings(struct h2_settings settings, uint32_t header_table,
                                         struct arena *arena)
{
    SavedHttp2Settings *saved = arena_message(arena, &saved_http2_settings__descriptor);
    if (saved) {
        saved->stream_window = settings.stream_window;
        saved->tunnel_window = settings.tunnel_window;
        saved->frame_bytes = settings.frame_bytes;
        saved->most_streams = settings.most_streams;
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
static ProtobufCBinaryData save_frames(const struct h2_session *session, struct arena *arena)
{
    size_t queued = session->frames.length;
    if (session->state != H2_OPEN)
        return arena_copy_queue(arena, &session->frames);
    uint8_t *bytes = arena_allocate(arena, queued + OPEN_WINDOW_FRAME_BYTES, 1);
    if (!bytes)
        return (ProtobufCBinaryData){0};
    queue_copy(&session->frames, bytes, queued);
    headroom_write_frame(bytes + queued, 0);
    return (ProtobufCBinaryData){queued + OPEN_WINDOW_FRAME_BYTES, bytes};
}

void h2_save(const struct h2_session *session, SavedTunnel *saved, struct arena *arena)
{
    saved->streams = arena_allocate(arena, session->stream_count, sizeof(SavedStream *));
    const struct stream *stream = NULL;
    while (saved->streams && (stream = h2_next_stream(session, stream)))
        saved->streams[saved->n_streams++] = save_stream(stream, arena);
    saved->frames = save_frames(session, arena);
    saved->framer = save_framer(&session->framer, arena);
    saved->ours = save_settings(session->ours, 0, arena);
    saved->theirs = save_settings(
        session->theirs,
        nghttp2_session_get_remote_settings(session->engine, NGHTTP2_SETTINGS_HEADER_TABLE_SIZE),
        arena);
    saved->highest_stream_id = session->highest_stream_id;
    saved->send_window = session->send_window;
    saved->owed = session->owed;
    saved->peer_open_window = session->peer_open_window;
    saved->retirement = session->retirement;
    saved->goaway_sent = session->goaway_sent;
    saved->goaway_stream_id = session->goaway_stream_id;
    saved->peer_goaway_code = session->peer_goaway_code;
    saved->sent_resets = (uint32_t)session->sent_resets.used;
    saved->round_trip_us = session->round_trip_us;
}

void h2_forget(struct h2_session *session)
{
    session_enter(session, H2_CLOSED);
    while (!TAILQ_EMPTY(&session->streams)) {
        struct stream *stream = TAILQ_FIRST(&session->streams);
        stream_detach(stream);
        if (!stream->handler) /* restored, and not yet given an owner */
            stream_close(stream, REASON_STOPPED);
    }
}
