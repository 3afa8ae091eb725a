/* Saves a live tunnel, and rebuilds it. Of the tunnel and its copy, only one may ever go on: both
 * would seal different records with the same key and sequence number. */
#pragma once

#include "h2/saved.h"
#include "io/descriptors.h"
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

/* Undoes that, for a tunnel that has not moved after all: it takes streams again. */
void tunnel_stay(struct tunnel *tunnel);
/* `mark` is the caller's own note on a tunnel; 0 at first. */
unsigned *tunnel_mark(struct tunnel *tunnel);

/* The tunnel that the stream carries, or NULL. */
struct tunnel *stream_inner_tunnel(const struct stream *stream);

/* Changes nothing. NULL when out of memory. */
SavedTunnel *tunnel_save(const struct tunnel *tunnel, struct arena *arena,
                         struct descriptors *descriptors);
/* Gives a copy that is held. `outer` is the restored tunnel that carries it, if any. Give each
 * stream an owner. */
struct tunnel *tunnel_restore(const SavedTunnel *saved, struct descriptors *descriptors,
                              struct tunnel *outer, struct error *error);

/* A held tunnel is in no group, and touches neither its socket nor its keys, until one of the other
 * two is called. */
void tunnel_hold(struct tunnel *tunnel);
void tunnel_resume(struct tunnel *tunnel, struct tunnel_group *group);
/* For a held tunnel that another worker will resume. */
void tunnel_leave_worker(struct tunnel *tunnel);
/* Lets go without a word to the peer or to the streams' owners, who must still close them. An outer
 * tunnel goes before those inside it. */
void tunnel_forget(struct tunnel *tunnel);

SavedAddress *address_save(const struct address *address, struct arena *arena);
bool address_restore(const SavedAddress *saved, struct address *out);
