/* One pod's outbound tunnels on one worker.
 *
 * - Two source identities never share a tunnel, nor do two destination identities or addresses.
 * - A tunnel is given out only if its verified peer is one that the caller expects.
 * - Callers that find no room share one handshake; they never wait for a stream to end.
 * - A tunnel without streams is evicted after a time.
 * - A tunnel is the least that can move to another worker. So once one has a few streams, or
 * carries bulk, a key gets more of them, up to one for each worker. A caller waits only a moment
 * for such a spare, and never fails for it. */
#pragma once

#include "tunnel/tunnel.h"

/* The identities are names. */
struct pool_key {
    const char *source_identity;
    const char *destination_identity; /* may be NULL */
    struct address next_hop;
};

/* Both must last while it has tunnels. It keeps nothing else. */
struct pool {
    struct tunnel_group *tunnels;
    const struct place *place;
};

struct pool_request {
    /* Runs once, never inside pool_wait and never after pool_cancel. It gets a tunnel with room; or
     * a reason and its cause; or neither, when others have filled the tunnel, or it was withdrawn,
     * and it should ask again. */
    void (*done)(struct pool_request *request, struct tunnel *tunnel, enum reason reason,
                 const char *cause);
    const struct expected_peer *expected;
    struct pool_entry *entry; /* NULL unless waiting */
    TAILQ_ENTRY(pool_request) listed;
};

/* A tunnel with room for a stream, or NULL. With `*wants_spare`, the caller had better try
 * pool_wait, and take this one if that fails. */
struct tunnel *pool_find(struct pool *pool, const struct pool_key *key,
                         const struct expected_peer *expected, bool *wants_spare);
/* Counts it as taken. */
void pool_note_reuse(struct tunnel *tunnel);
/* Joins or starts a dial. `request` and `expected` stay the caller's, and must last while it waits.
 * On failure, `done` will not run. */
enum reason pool_wait(struct pool *pool, const struct pool_key *key,
                      const struct expected_peer *expected, const struct credential *credential,
                      struct pool_request *request, struct error *error);
/* Harmless if the request is not waiting. A TCP dial ends with its last request; a handshake goes
 * on, for whoever comes next. */
void pool_cancel(struct pool_request *request);

/* For a tunnel that is about to be retired or closed through no fault of its route: those who wait
 * for it will ask again. Harmless if it is in no pool. */
void pool_withdraw(struct tunnel *tunnel);

/* Takes a tunnel that nobody waits for out of its pool, if it is in one. */
void pool_release(struct tunnel *tunnel);
/* Puts a tunnel from a predecessor, or another worker, into the pool. False when out of memory. */
bool pool_adopt(struct pool *pool, const struct pool_key *key, struct tunnel *tunnel);
/* The key that a tunnel is pooled under, or NULL. */
const struct pool_key *pool_key_of(const struct tunnel *tunnel);
/* Whether a request waits for this tunnel. */
bool pool_is_awaited(const struct tunnel *tunnel);
