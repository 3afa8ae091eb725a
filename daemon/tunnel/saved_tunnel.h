/* Saves a live tunnel, and rebuilds it. Of the tunnel and its copy, only one may ever go on: both
 * would seal different records with the same key and sequence number. */
#pragma once

#include "base/arena.h"
#include "io/descriptors.h"
#include "tunnel/saved_tunnel.pb-c.h"
#include "tunnel/tunnel.h"

enum mobility {
    MOBILITY_READY,
    MOBILITY_LATER, /* a handshake or a CONNECT is under way */
    MOBILITY_NEVER, /* TLS 1.2, or already closing */
};

/* Takes account of the tunnels inside this one. */
enum mobility tunnel_mobility(const struct tunnel *tunnel);
/* If the tunnel carries a flow: takes no new streams, and refuses those without an answer, which
 * makes their clients retry. */
void tunnel_clear_for_saving(struct tunnel *tunnel);
/* `mark` is the caller's own note on a tunnel; 0 at first. */
unsigned *tunnel_mark(struct tunnel *tunnel);

/* The tunnel's streams, from NULL to NULL. */
struct stream *tunnel_next_stream(const struct tunnel *tunnel, const struct stream *stream);
struct stream *tunnel_find_stream(const struct tunnel *tunnel, int32_t id);
int32_t stream_id(const struct stream *stream);
/* NULL if the stream has no owner. */
void *stream_owner(const struct stream *stream);
/* The tunnel that the stream carries, or NULL. */
struct tunnel *stream_inner_tunnel(const struct stream *stream);
/* Stands in for a stream that has ended. NULL when out of memory. */
struct stream *stream_new_ended(void);

/* Changes nothing. NULL when out of memory. */
SavedTunnel *tunnel_save(const struct tunnel *tunnel, struct arena *arena,
                         struct descriptors *descriptors);
/* Lets go of a tunnel without a word to the peer or to its streams' owners, who must still close
 * them. An outer tunnel goes before those inside it. */
void tunnel_forget(struct tunnel *tunnel);

/* A copy that is muted: it touches no socket, and nothing but the caller can reach it. `outer` is
 * the restored tunnel that carries it, if any. Give each stream an owner; then call
 * tunnel_go_live or tunnel_forget. */
struct tunnel *tunnel_restore(const SavedTunnel *saved, struct descriptors *descriptors,
                              struct tunnel *outer, struct error *error);
void tunnel_go_live(struct tunnel *tunnel, const void *group);

SavedAddress *address_save(const struct address *address, struct arena *arena);
bool address_restore(const SavedAddress *saved, struct address *out);
