/* What the files of a tunnel share.
 *
 *   wire.c     the socket or carrier, and TLS records
 *   session.c  control frames and headers, through nghttp2
 *   notes.c    what nghttp2's callbacks saw in a frame
 *   stream.c   DATA and the state of streams
 *   credit.c   receive windows
 *   headroom.c the part of a window that is for a sender's last bytes
 *   tunnel.c   life and death, deadlines and pings
 *   saved_tunnel.c and rebuild.c   the way to a successor
 *
 * nghttp2 keeps the state of streams and handles HEADERS, SETTINGS, PING, RST_STREAM and GOAWAY.
 * DATA and WINDOW_UPDATE bypass it, except that END_STREAM passes through as an empty frame: it
 * would allocate for each of them, and windows that it held could not be saved. Its output is
 * taken after every call, so its queue is always empty, and its callbacks only take notes. */
#pragma once

#include "io/worker.h"
#include "tunnel/framer.h"
#include "tunnel/tunnel.h"

#include <nghttp2/nghttp2.h>

enum {
    /* The most that a tunnel writes in one turn of the loop, and about what it reads. Sealed, it
     * fills four of the kernel's largest packets; 256 KiB would pay for a fifth. */
    TUNNEL_TURN_BYTES = 250 * 1024,
    STREAM_FIRST_WINDOW = 128 * 1024,
    STREAM_MOST_WINDOW = 1024 * 1024 * 1024,
    LEAST_FRAME_BYTES = 16384,
};

enum tunnel_state {
    TUNNEL_DIALING,     /* waiting for TCP */
    TUNNEL_HANDSHAKING, /* waiting for TLS */
    TUNNEL_OPEN,
    TUNNEL_CLOSING, /* no streams; waiting for the last bytes to reach the peer */
    TUNNEL_CLOSED,  /* waiting to be freed */
};

/* The numbers are part of the saved state. */
enum retirement {
    RETIREMENT_NONE = 0,
    RETIREMENT_ANNOUNCED = 1, /* server: first GOAWAY sent; waiting for requests on their way */
    RETIREMENT_FINAL = 2,     /* closes with its last stream */
};

/* What we told the peer in our SETTINGS. A successor keeps to them. */
struct terms {
    uint32_t stream_window;
    uint32_t tunnel_window;
    uint32_t frame_bytes;
    uint32_t most_streams;
};

/* Something that may happen so often, with bursts. */
struct allowance {
    int64_t refilled_ms;
    int32_t used;
};

struct stream {
    struct tunnel *tunnel;                /* NULL once nghttp2 has closed the stream */
    const struct stream_handler *handler; /* NULL once the owner has closed the stream */
    void *owner;
    TAILQ_ENTRY(stream) listed; /* in tunnel->streams, in id order */
    TAILQ_ENTRY(stream) queued; /* in tunnel->ready, if is_queued */
    struct task reap;
    int32_t id;
    int32_t send_window; /* negative after the peer has lowered its initial window */

    uint32_t window;      /* the receive window that we aim for, without headroom */
    int32_t credit;       /* what the peer may still send, with it */
    uint32_t unconsumed;  /* received, and still with the owner */
    uint32_t round_bytes; /* consumed since round_start_us */
    uint32_t round_start_us;
    uint32_t reset_code;
    uint8_t rounds;

    bool answered;
    bool sent_end;
    bool received_end;
    bool has_bytes; /* the owner may have something to pull */
    bool is_queued;
    bool uses_headroom; /* the peer's, since our sender has closed */
    bool was_closed;    /* by nghttp2, with reset_code, and the owner has yet to hear */
};
TAILQ_HEAD(stream_list, stream);

/* The bytes of consecutive DATA frames of one stream, joined so that they take one write. */
struct payload {
    struct stream *stream; /* NULL if there are none */
    uint8_t *bytes;
    size_t length;
};

struct tunnel {
    enum tunnel_state state;
    bool is_server;
    bool is_inner;
    const struct tunnel_handler *handler;
    void *owner;
    const void *group;
    LIST_ENTRY(tunnel) listed;
    bool is_listed;
    bool is_leaving; /* for a successor */
    unsigned mark;
    uint64_t id;
    struct address peer;
    struct address local;
    enum reason reason;
    char *cause;
    struct task reap;

    /* wire.c */
    ev_io socket;           /* its descriptor is -1 for an inner tunnel */
    struct stream *carrier; /* of an inner tunnel */
    struct tls_session *tls;
    struct queue partial_record;
    struct queue unsent; /* ciphertext */
    struct task flush;
    ev_timer next_turn;
    bool flush_deferred;
    bool blocked;      /* nothing is sealed until `unsent` has gone */
    bool write_failed; /* what the peer sent before is still read */
    bool notified_close;
    bool write_shut;

    /* session.c */
    nghttp2_session *session;
    struct framer framer;
    struct queue frames; /* plaintext that goes before any more DATA */
    struct notes *notes; /* where nghttp2's callbacks write, during a call */
    struct terms terms;
    uint32_t peer_stream_window;
    uint32_t peer_frame_bytes;
    uint32_t peer_most_streams;
    bool settled;
    bool terms_acknowledged;
    bool muted; /* being rebuilt: nghttp2's output is dropped */
    enum retirement retirement;
    const char *fault; /* found where no callback may run: the tunnel fails on its next turn */
    bool goaway_sent;
    int32_t goaway_stream_id;
    uint32_t peer_goaway_code;
    int32_t highest_stream_id;
    int32_t earlier_stream_id; /* the highest before the present read */
    uint32_t fresh_requests;   /* in the present read */
    struct allowance idle_frames;
    struct allowance early_resets;
    struct allowance sent_resets;

    /* stream.c and credit.c */
    struct stream_list streams;
    struct stream_list ready;
    size_t stream_count;
    int32_t send_window;
    bool withholds;
    uint32_t owed; /* connection credit to return */

    /* headroom.c */
    uint32_t peer_open_window;      /* 0 unless the peer spares our headroom, and we spare its */
    uint32_t earlier_stream_window; /* of `terms`, until the peer acknowledges a change; else 0 */
    bool wants_narrow;

    /* tunnel.c */
    ev_timer deadline;
    int64_t heard_ms;
    int64_t pinged_ms;
    int64_t probe_sent_us; /* of the SETTINGS or PING that awaits its answer, or 0 */
    int64_t closing_until_ms;
    uint32_t round_trip_us;
};

/* tunnel.c */
struct tunnel *tunnel_new(int fd, bool is_server, struct tls_session *tls, const void *group);
/* tunnel_next finds only those that are listed. */
void tunnel_set_listed(struct tunnel *tunnel, bool listed);
void tunnel_on_connected(struct tunnel *tunnel);
void tunnel_on_established(struct tunnel *tunnel);
void tunnel_on_probe_answered(struct tunnel *tunnel, bool was_ping);
void tunnel_finish_retiring(struct tunnel *tunnel);
/* A spent tunnel is retired and has no streams. */
bool tunnel_is_spent(const struct tunnel *tunnel);
void tunnel_close_if_spent(struct tunnel *tunnel);
/* The socket or carrier has ended; `cause` says how. */
void tunnel_on_lost(struct tunnel *tunnel, enum reason reason, const char *cause);
/* The peer has sent close_notify, and gets ours. */
void tunnel_on_peer_closed(struct tunnel *tunnel);
void tunnel_on_stream_gone(struct tunnel *tunnel);
/* Retires the tunnel if a certificate of either end has run out. */
void tunnel_check_expiry(struct tunnel *tunnel);
void tunnel_arm_deadline(struct tunnel *tunnel);

/* wire.c */
void wire_init(struct tunnel *tunnel, int fd);
void wire_use_carrier(struct tunnel *tunnel, struct stream *carrier);
/* Watches the socket for what the tunnel's state needs. */
void wire_watch(struct tunnel *tunnel);
/* Has the tunnel's output sealed and written before the loop sleeps. */
void wire_flush_soon(struct tunnel *tunnel);
/* Whether the peer has everything that was sent, the end included. */
bool wire_is_delivered(const struct tunnel *tunnel);
void wire_close(struct tunnel *tunnel);

/* session.c */
bool session_start(struct tunnel *tunnel);
/* May rearrange `bytes`. */
void session_receive(struct tunnel *tunnel, uint8_t *bytes, size_t length);
/* Gives nghttp2 one whole frame, and acts on what it made of it. */
void session_feed(struct tunnel *tunnel, struct frame_header header, const uint8_t *body,
                  size_t length);
/* Call with the result of each nghttp2_submit_ function. Queues the frame, and returns true; or has
 * the tunnel fail on its next turn, so that no callback runs inside the caller. */
bool session_submitted(struct tunnel *tunnel, int result);
void session_queue_frame(struct tunnel *tunnel, struct frame_header header, const void *body);
/* Behind nghttp2's back. */
void session_queue_settings(struct tunnel *tunnel, const nghttp2_settings_entry *entries,
                            size_t count);
void session_log_frame(const struct tunnel *tunnel, const char *direction,
                       struct frame_header header);
/* Fails the tunnel with a GOAWAY that carries `code`. */
void session_violation(struct tunnel *tunnel, uint32_t code, const char *cause);
/* Counts a frame that did no useful work. False if that was one too many, and the tunnel failed. */
bool session_tolerate(struct tunnel *tunnel);
int32_t session_send_request(struct tunnel *tunnel, const struct connect_request *request);
void session_send_response(struct tunnel *tunnel, int32_t stream_id, unsigned status,
                           const char *baggage);
void session_send_end(struct tunnel *tunnel, int32_t stream_id);
void session_send_reset(struct tunnel *tunnel, int32_t stream_id, uint32_t code);
void session_send_goaway(struct tunnel *tunnel, uint32_t code);

/* Counts one use, after refilling at `per_second`. Returns how many are counted now. */
int32_t allowance_use(struct allowance *allowance, int32_t per_second, int64_t now_ms);

/* stream.c */
struct stream *stream_new(struct tunnel *tunnel, int32_t id);
struct stream *stream_find(const struct tunnel *tunnel, int32_t id);
/* What the stream's own window lets it send now. */
uint32_t stream_send_room(const struct stream *stream);
/* Takes the stream off its tunnel. Follow with tunnel_on_stream_gone, after its last frame. */
void stream_detach(struct stream *stream);
/* Takes the stream off its tunnel, and tells its owner. */
void stream_on_reset(struct stream *stream, enum reason reason, const char *cause);
void stream_on_end(struct stream *stream);
/* Ends one stream whose peer broke the rules. */
void stream_reject(struct stream *stream, uint32_t code, const char *cause);
/* Frames may still come for a stream that we have closed, but not for one that never was. */
bool stream_was_opened(const struct tunnel *tunnel, int32_t id);
/* The three parts of a DATA frame, whose header is in the tunnel's framer. */
void streams_on_data_begin(struct tunnel *tunnel);
void streams_on_data(struct tunnel *tunnel, struct payload *payload, uint8_t *bytes, size_t length);
void streams_on_data_end(struct tunnel *tunnel);
/* Gives the payload to its stream's owner, and empties it. */
void streams_deliver(struct payload *payload);
void streams_on_window_update(struct tunnel *tunnel, int32_t stream_id, uint32_t increment);
void streams_on_initial_window(struct tunnel *tunnel, uint32_t window);
/* Pulls DATA frames from ready streams into `out`, and returns their length. */
size_t streams_fill(struct tunnel *tunnel, uint8_t *out, size_t space);
bool streams_can_send(const struct tunnel *tunnel);

/* credit.c */
void credit_send(struct tunnel *tunnel, int32_t stream_id, uint32_t increment);
void credit_tunnel(struct tunnel *tunnel, uint32_t received);
void credit_stream(struct stream *stream, uint32_t consumed);
/* The terms have changed, and with them each stream's credit by `change`. */
void credit_all_streams(struct tunnel *tunnel, int32_t change);

/* headroom.c */
/* The initial window of a tunnel that is not narrow. */
uint32_t headroom_wide_window(void);
/* The part of our initial window that is headroom. */
uint32_t headroom_offered(const struct tunnel *tunnel);
/* The part of the stream's send window that it leaves alone. */
uint32_t headroom_spared(const struct stream *stream);
void headroom_write_frame(uint8_t frame[OPEN_WINDOW_FRAME_BYTES], uint32_t open_window);
void headroom_announce(struct tunnel *tunnel);
void headroom_on_frame(struct tunnel *tunnel, CBS *body);
/* Makes our initial window what the settings and tunnel_set_narrow ask for. False while it has
 * yet to be lowered, for which the peer must get no more of the tunnel's credit. */
bool headroom_adjust(struct tunnel *tunnel);
/* Whether the frame answers SETTINGS from headroom_adjust, which nghttp2 has not seen. */
bool headroom_take_acknowledgement(struct tunnel *tunnel, struct frame_header header);
