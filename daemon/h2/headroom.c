/* A sender may close and vanish, and then only the bytes that fitted our window arrive: Envoy drops
 * the rest, and a finished Job loses its link. So our SETTINGS offer every stream a wide window.
 *
 * Most of it is headroom, which a sender needs only for its last bytes. An OPEN_WINDOW frame asks
 * the peer to leave it alone while its application is still open. Other implementations skip the
 * frame (RFC 9113, 5.5), and may fill the whole window at any time. The frame's body is a signature
 * and the part of the initial window that is free for use. It also says that its sender honours the
 * peer's frame; a part of 0 takes both back. */
#include "h2/internal.h"

static const uint32_t signature = 0x68626e64; /* "hbnd", in case others use the frame's type */

uint32_t headroom_offered(const struct h2_session *session)
{
    return session->ours.stream_window - MIN(session->ours.stream_window, STREAM_FIRST_WINDOW);
}

uint32_t headroom_spared(const struct stream *stream)
{
    const struct h2_session *session = stream->session;
    if (stream->uses_headroom || session->peer_open_window == 0)
        return 0;
    return session->theirs.stream_window -
           MIN(session->theirs.stream_window, session->peer_open_window);
}

void headroom_write_frame(uint8_t frame[OPEN_WINDOW_FRAME_BYTES], uint32_t open_window)
{
    const uint32_t body[] = {htobe32(signature), htobe32(open_window)};
    static_assert(sizeof body == OPEN_WINDOW_BODY_BYTES, "the framer knows the frame by its size");
    frame_header_write(frame, (struct frame_header){sizeof body, FRAME_OPEN_WINDOW, 0, 0});
    memcpy(frame + FRAME_HEADER_BYTES, body, sizeof body);
}

void headroom_announce(struct h2_session *session)
{
    uint8_t frame[OPEN_WINDOW_FRAME_BYTES];
    headroom_write_frame(frame, STREAM_FIRST_WINDOW);
    output_frame(session, frame_header_read(frame), frame + FRAME_HEADER_BYTES);
}

void headroom_on_frame(struct h2_session *session, CBS *body)
{
    uint32_t signed_as = 0;
    uint32_t open_window = 0;
    if (!CBS_get_u32(body, &signed_as) || signed_as != signature ||
        !CBS_get_u32(body, &open_window) || open_window == session->peer_open_window)
        return;
    /* A peer that begins to speak of it in mid-tunnel was upgraded, and has skipped our frame. */
    if (session->peer_open_window == 0 && session->is_acknowledged)
        headroom_announce(session);
    session->peer_open_window = open_window;
    data_on_initial_window(session, session->theirs.stream_window);
    credit_all_streams(session, 0);
}

/* ztunnel sets credit aside for a stream before it writes. If SETTINGS take that away, it ends the
 * stream as if its sender had closed, and the rest is lost without a sign. It has nothing set aside
 * once it has spent all of the tunnel's credit. */
static bool is_safe_to_lower(const struct h2_session *session)
{
    return session->peer_open_window != 0 || session->stream_count == 0 ||
           session->owed >= session->ours.tunnel_window;
}

/* SETTINGS are the one way to take back credit that has been given. */
bool headroom_adjust(struct h2_session *session)
{
    uint32_t wanted = session->wide_window;
    if (session->wants_narrow)
        wanted = MIN(wanted, STREAM_NARROW_WINDOW);
    uint32_t present = session->ours.stream_window;
    if (wanted == present)
        return true;
    if (session->earlier_stream_window != 0 || (wanted < present && !is_safe_to_lower(session)))
        return wanted > present;
    session->earlier_stream_window = present;
    session->ours.stream_window = wanted;
    output_settings(session,
                    &(nghttp2_settings_entry){NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, wanted}, 1);
    credit_all_streams(session, (int32_t)wanted - (int32_t)present);
    return true;
}

bool headroom_take_acknowledgement(struct h2_session *session, struct frame_header header)
{
    if (header.type != NGHTTP2_SETTINGS || !(header.flags & NGHTTP2_FLAG_ACK) ||
        header.length != 0 || header.stream_id != 0 || !session->is_acknowledged ||
        session->earlier_stream_window == 0)
        return false;
    session->earlier_stream_window = 0;
    h2_set_narrow(session, session->wants_narrow);
    return true;
}

void h2_set_narrow(struct h2_session *session, bool narrow)
{
    session->wants_narrow = narrow;
    if (session->state == H2_OPEN && headroom_adjust(session))
        credit_session(session, 0);
}
