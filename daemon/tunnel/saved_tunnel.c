#include "settings/settings.h"
#include "tunnel/internal.h"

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

unsigned *tunnel_mark(struct tunnel *tunnel)
{
    return &tunnel->mark;
}

/* An inner tunnel that cannot move must not keep the outer one's other flows here for good: it is
 * about to end, so the outer one waits for that. */
static enum mobility own_mobility(const struct tunnel *tunnel)
{
    bool closing_inside =
        tunnel->state == TUNNEL_CLOSING && tunnel->is_inner && tunnel->reason == REASON_NONE;
    if ((tunnel->state >= TUNNEL_CLOSING && !closing_inside) || h2_view(tunnel->h2).fault ||
        tunnel->output == OUTPUT_FAILED)
        return tunnel->is_inner ? MOBILITY_LATER : MOBILITY_NEVER;
    if (!h2_can_save(tunnel->h2))
        return MOBILITY_LATER;
    return tls_can_save(tunnel->tls) ? MOBILITY_READY : MOBILITY_NEVER;
}

/* Whether a stream that this one is, or carries, still awaits its answer. */
static bool is_being_set_up(const struct stream *stream)
{
    const struct tunnel *inner = stream_inner_tunnel(stream);
    const struct stream *inside = inner ? h2_next_stream(inner->h2, NULL) : NULL;
    return !stream_is_answered(stream) || (inner && !h2_view(inner->h2).is_settled) ||
           (inside && !stream_is_answered(inside));
}

enum mobility tunnel_mobility(const struct tunnel *tunnel)
{
    enum mobility worst = own_mobility(tunnel);
    for (const struct stream *stream = NULL; (stream = h2_next_stream(tunnel->h2, stream));) {
        const struct tunnel *inner = stream_inner_tunnel(stream);
        if (is_being_set_up(stream))
            worst = MAX(worst, MOBILITY_LATER);
        if (inner)
            worst = MAX(worst, own_mobility(inner));
    }
    return worst;
}

static struct stream *find_stream(const struct tunnel *tunnel, bool being_set_up)
{
    struct stream *stream = h2_next_stream(tunnel->h2, NULL);
    while (stream && is_being_set_up(stream) != being_set_up)
        stream = h2_next_stream(tunnel->h2, stream);
    return stream;
}

void tunnel_clear_for_saving(struct tunnel *tunnel)
{
    /* With no flow to save, a refusal gains nothing, and would use up a slow CONNECT's retries. */
    if (tunnel->state != TUNNEL_OPEN || !find_stream(tunnel, false))
        return;
    tunnel->is_leaving = true;
    wire_watch(tunnel);
    /* From the start each time, since an owner may close any other stream. */
    for (struct stream *stream = NULL; (stream = find_stream(tunnel, true));)
        stream_refuse(stream, "its tunnel moved to a successor first");
}

void tunnel_stay(struct tunnel *tunnel)
{
    tunnel->is_leaving = false;
}

SavedTunnel *tunnel_save(const struct tunnel *tunnel, struct arena *arena,
                         struct descriptors *descriptors)
{
    struct buffer tls = {0};
    SavedTunnel *saved = arena_message(arena, &saved_tunnel__descriptor);
    if (arena->failed || !tls_save(tunnel->tls, &tls))
        return NULL;
    saved->tls = arena_copy(arena, tls.data, tls.length);
    buffer_wipe(&tls);

    saved->descriptor_number = descriptors_add(descriptors, tunnel->socket.fd);
    saved->outer_stream_id = tunnel->outer_stream ? stream_id(tunnel->outer_stream) : 0;
    saved->is_server = tunnel->is_server;
    saved->peer = address_save(&tunnel->peer, arena);
    saved->local = address_save(&tunnel->local, arena);
    saved->partial_record =
        arena_copy(arena, tunnel->partial_record.bytes, tunnel->partial_record.length);
    saved->unsent = arena_copy_queue(arena, &tunnel->unsent);
    saved->closing = tunnel->state == TUNNEL_CLOSING;
    saved->notified_close = tunnel->output >= OUTPUT_NOTIFIED;
    saved->write_shut = tunnel->output >= OUTPUT_SHUT;
    h2_save(tunnel->h2, saved, arena);
    return arena->failed || descriptors->fds.failed ? NULL : saved;
}

static bool restore_wire(struct tunnel *tunnel, const SavedTunnel *saved)
{
    tunnel->output = saved->write_shut       ? OUTPUT_SHUT
                     : saved->notified_close ? OUTPUT_NOTIFIED
                                             : OUTPUT_OPEN;
    return saved->partial_record.len < TLS_MOST_RECORD &&
           address_restore(saved->peer, &tunnel->peer) &&
           address_restore(saved->local, &tunnel->local) &&
           remainder_keep(&tunnel->partial_record, saved->partial_record.data,
                          saved->partial_record.len) &&
           queue_append_shared(&tunnel->unsent, saved->unsent.data, saved->unsent.len);
}

struct tunnel *tunnel_restore(const SavedTunnel *saved, struct descriptors *descriptors,
                              struct tunnel *outer, struct error *error)
{
    struct stream *outer_stream = outer ? h2_find_stream(outer->h2, saved->outer_stream_id) : NULL;
    struct tls_session *tls = tls_restore(saved->tls.data, saved->tls.len, error);
    if (!tls)
        return NULL;
    int fd = outer ? -1 : descriptors_take(descriptors, saved->descriptor_number);
    struct tunnel *tunnel = tunnel_new(fd, saved->is_server, tls, NULL);
    error_set(error, "a saved tunnel is malformed, or memory ran out");
    if (!tunnel)
        return NULL;
    tunnel_enter(tunnel, saved->closing ? TUNNEL_CLOSING : TUNNEL_OPEN);
    tunnel->closing_until_ms = worker_now_ms() + settings.ping_timeout_ms;
    bool carried = outer_stream && !stream_owner(outer_stream, NULL) && !saved->is_server;
    if (!(fd >= 0 || carried) || !restore_wire(tunnel, saved) || !h2_restore(tunnel->h2, saved)) {
        tunnel_forget(tunnel);
        return NULL;
    }
    if (outer_stream)
        wire_use_outer_stream(tunnel, outer_stream);
    return tunnel;
}
