/* What the files of a tunnel share.
 *
 *   tunnel.c        its life, deadlines and pings
 *   wire.c          bytes between the session, TLS, and the socket or outer stream
 *   peer_review.c   what becomes of it when certificates change
 *   saved_tunnel.c  the way to a successor
 *   pool.c          which tunnel a flow gets */
#pragma once

#include "base/margin.h"
#include "io/worker.h"
#include "tunnel/remainder.h"
#include "tunnel/saved_tunnel.h"

enum {
    /* The most that a tunnel writes in one turn of the loop, and about what it reads. Sealed, it
     * fills four of the kernel's largest packets; 256 KiB would pay for a fifth. */
    TUNNEL_TURN_BYTES = 250 * 1024,
};

/* A tunnel only ever moves down this list. */
enum tunnel_state {
    TUNNEL_DIALING,     /* waiting for TCP */
    TUNNEL_HANDSHAKING, /* waiting for TLS */
    TUNNEL_OPEN,
    TUNNEL_CLOSING, /* no streams; waiting for the last bytes to reach the peer */
    TUNNEL_CLOSED,  /* waiting to be freed */
};

/* How far our direction of the wire has closed. Likewise. */
enum output_state {
    OUTPUT_OPEN,
    OUTPUT_NOTIFIED, /* close_notify or an alert is on its way out; the FIN follows it */
    OUTPUT_SHUT,
    OUTPUT_FAILED, /* a write has. What the peer sent before is still read */
};

struct tunnel {
    struct margin before;
    enum tunnel_state state;
    bool is_server;
    bool is_inner;
    bool is_leaving; /* for a successor */
    unsigned mark;
    uint32_t counted_streams; /* those opened before tunnel_restart_count */
    uint64_t id;
    const struct tunnel_handler *handler;
    void *owner;
    struct tunnel_group *group; /* NULL while it is held: it then seals, writes and reads nothing */
    LIST_ENTRY(tunnel) listed;
    struct address peer;
    struct address local;
    struct h2_session *h2;
    struct tls_session *tls;
    enum reason reason;
    char *cause;
    struct task reap;

    ev_timer deadline;
    int64_t heard_ms;
    int64_t pinged_ms;
    int64_t closing_until_ms;

    /* wire.c */
    ev_io socket;                /* its descriptor is -1 for an inner tunnel */
    struct stream *outer_stream; /* of an inner tunnel */
    struct remainder partial_record;
    struct queue unsent; /* ciphertext */
    int64_t sent_ms;     /* when `unsent` began to fill, or last shrank */
    int64_t bulk_ms;     /* when it last read or wrote much in one turn */
    uint32_t charged;    /* to the group's account */
    enum output_state output;
    bool is_blocked; /* nothing is sealed until `unsent` has gone */
    bool is_flush_deferred;
    uint8_t pacing_checks;
    struct task flush;
    ev_timer next_turn;
    struct margin after;
};

/* tunnel.c */
struct tunnel *tunnel_new(int fd, bool is_server, struct tls_session *tls,
                          struct tunnel_group *group);
void tunnel_enter(struct tunnel *tunnel, enum tunnel_state state);
void tunnel_on_connected(struct tunnel *tunnel);
void tunnel_on_established(struct tunnel *tunnel);
void tunnel_close_if_spent(struct tunnel *tunnel);
/* The socket or outer stream has ended; `cause` says how. */
void tunnel_on_lost(struct tunnel *tunnel, enum reason reason, const char *cause);
/* The peer has sent close_notify, and gets ours. */
void tunnel_on_peer_closed(struct tunnel *tunnel);

/* wire.c */
void wire_init(struct tunnel *tunnel, int fd);
void wire_use_outer_stream(struct tunnel *tunnel, struct stream *outer_stream);
/* Watches the socket for what the tunnel's state needs. */
void wire_watch(struct tunnel *tunnel);
/* Whether its pod holds so much that the socket is not read. */
bool wire_is_paused(const struct tunnel *tunnel);

void wire_charge(struct tunnel *tunnel);

/* The next three are also the session's callbacks, so `owner` is the tunnel. The first has the
 * tunnel's output sealed and written before the loop sleeps. */
void wire_flush_soon(void *owner);
void wire_on_wide_credit(void *owner, uint32_t round_trip_us);
bool wire_is_blocked(void *owner);
uint32_t wire_least_round_trip_us(void *owner);
/* Whether the peer has everything that was sent, the end included. */
bool wire_is_delivered(const struct tunnel *tunnel);
void wire_close(struct tunnel *tunnel);
