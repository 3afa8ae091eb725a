/* What the files of a session share.
 *
 *   session.c       its life, from the preface to its retirement
 *   framer.c        bytes to frames
 *   receive.c       what each frame does
 *   frame_report.c  what nghttp2's callbacks saw in a frame
 *   output.c        frames to bytes
 *   stream.c        a stream's life, as its owner drives it
 *   data.c          DATA in both directions, and the peer's windows
 *   credit.c        our windows
 *   headroom.c      the part of a window that is for a sender's last bytes
 *   flood.c         limits on frames that cost the peer less than they cost us
 *   saved.c, rebuild.c   the way to a successor
 *
 * nghttp2 keeps the state of streams and handles HEADERS, SETTINGS, PING, RST_STREAM and GOAWAY.
 * DATA and WINDOW_UPDATE bypass it, except that END_STREAM passes through as an empty frame: it
 * would allocate for each of them, and windows that it held could not be saved. Its output is
 * taken after every call, so its queue is always empty, and its callbacks only fill in a report. */
#pragma once

#include "base/margin.h"
#include "base/queue.h"
#include "base/task.h"
#include "h2/framer.h"
#include "h2/saved.h"

#include <nghttp2/nghttp2.h>

enum {
    STREAM_FIRST_WINDOW = 128 * 1024,
    STREAM_NARROW_WINDOW = 32 * 1024,
    STREAM_MOST_WINDOW = 1024 * 1024 * 1024,
    MOST_HEADER_BYTES = 64 * 1024,
};

/* A session only ever moves down this list. */
enum h2_state {
    H2_NEW,        /* waiting for h2_start */
    H2_REBUILDING, /* nghttp2 is being told a saved state: output is dropped, and nobody is called
                    */
    H2_OPEN,
    H2_CLOSED, /* no streams and no input. Output may remain */
};

/* Something that may happen so often, with bursts. */
struct allowance {
    int64_t refilled_ms;
    int32_t used;
};

struct stream {
    struct h2_session *session;           /* NULL once nghttp2 has closed the stream */
    const struct stream_handler *handler; /* NULL once the owner has closed the stream */
    void *owner;
    TAILQ_ENTRY(stream) listed; /* in tunnel->streams, in id order */
    int32_t id;
    uint32_t reset_code;

    /* Passing bytes write these. */
    TAILQ_ENTRY(stream) queued; /* in tunnel->ready, if is_queued */
    int32_t send_window;        /* negative after the peer has lowered its initial window */
    uint32_t window;            /* the receive window that we aim for, without headroom */
    int32_t credit;             /* what the peer may still send, with it */
    uint32_t unconsumed;        /* received, and still with the owner */
    uint32_t round_bytes;       /* consumed since round_start_us */
    uint32_t round_start_us;
    uint8_t rounds;
    bool is_bulk;   /* by the time of its last round */
    bool has_bytes; /* the owner may have something to pull */
    bool is_queued;

    bool answered;
    bool sent_end;
    bool received_end;
    bool uses_headroom; /* the peer's, since our sender has closed */
    bool was_closed;    /* by nghttp2, with reset_code, and the owner has yet to hear */
    struct task reap;
    uint8_t rest_of_margin[16];
};
ASSERT_MARGINS(struct stream, queued, is_queued);
TAILQ_HEAD(stream_list, stream);

/* The bytes of consecutive DATA frames of one stream, joined so that they take one write. */
struct payload {
    struct stream *stream; /* NULL if there are none */
    uint8_t *bytes;
    size_t length;
};

struct h2_session {
    struct margin before;
    enum h2_state state;
    bool is_server;
    uint64_t id;
    const struct h2_handler *handler;
    void *owner;
    const char *fault; /* found where no callback may run: the owner closes on its next turn */

    nghttp2_session *engine;
    struct frame_report *report; /* where its callbacks write, during a call */
    struct framer framer;
    struct queue frames; /* these go before any more DATA */

    struct h2_settings ours; /* a successor keeps to them */
    struct h2_settings theirs;
    bool is_settled;       /* `theirs` have come */
    bool is_acknowledged;  /* the peer has read our first SETTINGS */
    int64_t probe_sent_us; /* of the SETTINGS or PING that awaits its answer, or 0 */
    uint32_t round_trip_us;
    bool doubts_round_trip; /* the transport has seen a far shorter one */
    uint8_t extra_probes;
    int32_t light_stream_id; /* the last with a small message, since any stream's round ended */
    int64_t shared_until_us; /* as long as such messages are taken to go on */

    enum retirement retirement;
    bool goaway_sent;
    int32_t goaway_stream_id;
    uint32_t peer_goaway_code;

    struct stream_list streams;
    struct stream_list ready; /* those with bytes to send, and window for them */
    size_t stream_count;
    int32_t highest_stream_id;
    int32_t send_window;

    /* credit.c and headroom.c */
    uint32_t owed; /* connection credit to return */
    bool withholds;
    bool wants_narrow;
    uint32_t wide_window;           /* a stream's initial window, unless the session is narrow */
    uint32_t peer_open_window;      /* 0 unless the peer spares our headroom, and we spare its */
    uint32_t earlier_stream_window; /* of `ours`, until the peer acknowledges a change; else 0 */

    /* flood.c */
    int32_t earlier_stream_id; /* the highest before the present read */
    uint32_t fresh_requests;   /* in the present read */
    struct allowance idle_frames;
    struct allowance early_resets;
    struct allowance sent_resets;
    struct margin after;
};

/* session.c */
void session_enter(struct h2_session *session, enum h2_state state);
/* Makes the engine, and queues the preface. */
bool session_begin(struct h2_session *session);
/* Queues a GOAWAY that carries `code`, and has the owner close the session. */
void session_violation(struct h2_session *session, uint32_t code, const char *cause);
/* The same, when nghttp2 has queued the GOAWAY. */
void session_fail(struct h2_session *session, const char *cause);
void session_on_stream_gone(struct h2_session *session);

/* receive.c */
/* Gives nghttp2 one whole frame. receive_frame also acts on what it made of it. */
ssize_t engine_give_frame(struct h2_session *session, struct frame_header header,
                          const uint8_t *body, size_t length);
void receive_frame(struct h2_session *session, struct frame_header header, const uint8_t *body,
                   size_t length);

/* output.c */
void output_bytes(struct h2_session *session, const void *bytes, size_t length);
/* Call with the result of each nghttp2_submit_ function. Queues the frame, and returns true; or
 * sets the fault, so that no callback runs inside the caller. */
bool output_submitted(struct h2_session *session, int result);
void output_frame(struct h2_session *session, struct frame_header header, const void *body);
/* Behind nghttp2's back. */
void output_settings(struct h2_session *session, const nghttp2_settings_entry *entries,
                     size_t count);
void frame_log(const struct h2_session *session, const char *direction, struct frame_header header);
int32_t output_request(struct h2_session *session, const struct connect_request *request);
void output_response(struct h2_session *session, int32_t stream_id, unsigned status,
                     const char *baggage);
void output_end(struct h2_session *session, int32_t stream_id);
void output_reset(struct h2_session *session, int32_t stream_id, uint32_t code);
void output_goaway(struct h2_session *session, uint32_t code);

/* flood.c */
/* Counts a frame that did no useful work. False if that was one too many, and the session failed.
 */
bool flood_tolerate(struct h2_session *session);
/* Useful work earns the peer so many such frames. */
void flood_forgive(struct h2_session *session, int32_t frames);
/* The peer has reset a request before it could have seen the answer. */
void flood_on_early_reset(struct h2_session *session);
void flood_on_reset_sent(struct h2_session *session);

/* stream.c */
struct stream *stream_new(struct h2_session *session, int32_t id);
/* Keeps the stream in the ready queue exactly while it has bytes and may send them. */
void stream_requeue(struct stream *stream);
/* What the stream's own window lets it send now. */
uint32_t stream_send_room(const struct stream *stream);
/* Takes the stream off its session. Follow with session_on_stream_gone, after its last frame. */
void stream_detach(struct stream *stream);
/* Takes the stream off its session, and tells its owner. */
void stream_on_reset(struct stream *stream, enum reason reason, const char *cause);
void stream_on_end(struct stream *stream);
/* Ends one stream whose peer broke the rules. */
void stream_reject(struct stream *stream, uint32_t code, const char *cause);
/* Frames may still come for a stream that we have closed, but not for one that never was. */
bool stream_was_opened(const struct h2_session *session, int32_t id);

/* data.c */
/* The three parts of a DATA frame, whose header is in the framer. */
void data_on_begin(struct h2_session *session);
void data_on_bytes(struct h2_session *session, struct payload *payload, uint8_t *bytes,
                   size_t length);
void data_on_end(struct h2_session *session);
/* Gives the payload to its stream's owner, and empties it. */
void data_deliver(struct payload *payload);
void data_on_window_update(struct h2_session *session, int32_t stream_id, uint32_t increment);
void data_on_initial_window(struct h2_session *session, uint32_t window);
/* Pulls DATA frames from ready streams into `out`, and returns their length. */
size_t data_fill(struct h2_session *session, uint8_t *out, size_t space);
bool data_can_send(const struct h2_session *session);

/* credit.c */
void credit_send(struct h2_session *session, int32_t stream_id, uint32_t increment);
void credit_note_round_trip(struct h2_session *session, int64_t probe_us);
void credit_session(struct h2_session *session, uint32_t received);
void credit_stream(struct stream *stream, uint32_t consumed);
/* The stream is sending DATA in this turn. */
void credit_beside_data(struct stream *stream);
/* Our settings have changed, and with them each stream's credit by `change`. */
void credit_all_streams(struct h2_session *session, int32_t change);

/* headroom.c */
/* The part of our initial window that is headroom. */
uint32_t headroom_offered(const struct h2_session *session);
/* The part of the stream's send window that it leaves alone. */
uint32_t headroom_spared(const struct stream *stream);
void headroom_write_frame(uint8_t frame[OPEN_WINDOW_FRAME_BYTES], uint32_t open_window);
void headroom_announce(struct h2_session *session);
void headroom_on_frame(struct h2_session *session, CBS *body);
/* Makes our initial window what wide_window and h2_set_narrow ask for. False while it has
 * yet to be lowered, for which the peer must get no more of the tunnel's credit. */
bool headroom_adjust(struct h2_session *session);
/* Whether the frame answers SETTINGS from headroom_adjust, which nghttp2 has not seen. */
bool headroom_take_acknowledgement(struct h2_session *session, struct frame_header header);
