/* Saves a session into its fields of a SavedTunnel, and rebuilds it from them. */
#pragma once

#include "base/arena.h"
#include "h2/saved_tunnel.pb-c.h"
#include "h2/session.h"

/* The session's streams, from NULL to NULL. */
struct stream *h2_next_stream(const struct h2_session *session, const struct stream *stream);
struct stream *h2_find_stream(const struct h2_session *session, int32_t id);
int32_t stream_id(const struct stream *stream);
/* Only such streams can be saved. */
bool stream_is_answered(const struct stream *stream);
/* Resets the stream in a way that lets its client try again, and tells its owner. */
void stream_refuse(struct stream *stream, const char *cause);
/* Stands in for a stream that has ended. NULL when out of memory. */
struct stream *stream_new_ended(void);

/* False while SETTINGS are on their way, in either direction. */
bool h2_can_save(const struct h2_session *session);
/* Changes nothing. Out of memory, `arena` has failed. */
void h2_save(const struct h2_session *session, SavedTunnel *saved, struct arena *arena);
/* Closes the session without a word to the peer or to its streams' owners, who must still close
 * them. */
void h2_forget(struct h2_session *session);

/* For a session from h2_new. Its streams have no owners yet. After a failure, forget it. */
bool h2_restore(struct h2_session *session, const SavedTunnel *saved);
/* Once a restored session is this process's for good: tells the peer what this release offers. */
void h2_announce_successor(struct h2_session *session);
