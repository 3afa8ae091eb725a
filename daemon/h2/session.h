/* An HTTP/2 session of CONNECT streams, in either role. It takes bytes and gives bytes: it has no
 * socket, timer or setting, and all that it needs or has to say passes through one handler. */
#pragma once

#include "h2/stream.h"

struct h2_session;

/* The headers of a request. All but `authority` may be NULL. */
struct connect_request {
    const char *authority;
    const char *baggage;
    const char *forwarded;
    const char *traceparent;
    const char *network; /* x-forwarded-network */
};

/* What one end has told the other in its SETTINGS. */
struct h2_settings {
    uint32_t stream_window;
    uint32_t tunnel_window; /* known only of our own end */
    uint32_t frame_bytes;
    uint32_t most_streams;
};

struct h2_handler {
    /* These run inside h2_receive, and may call anything here but h2_free. */
    /* Before returning, give the stream an owner, or close it. */
    void (*on_request)(void *owner, struct stream *stream, const struct connect_request *request);
    /* The peer's SETTINGS have come or changed, and with them its limit on streams. */
    void (*on_settings)(void *owner, bool is_first);
    /* The peer broke the protocol, and a GOAWAY is in the output. Must call h2_close. */
    void (*on_violation)(void *owner, const char *cause);

    /* These may run inside any call, and so must only take note. */
    /* There is output to take, or a fault, or the session is spent. */
    void (*on_output)(void *owner);
    /* The last stream has ended, and more may come. */
    void (*on_idle)(void *owner);
    /* A PING has been answered, or `retirement` has changed: the owner's deadline may differ. */
    void (*on_pulse)(void *owner);
    /* The peer has given one stream more credit at once than a first window holds. */
    void (*on_wide_credit)(void *owner, uint32_t round_trip_us);
    /* Whether output that was taken still waits to be sent. */
    bool (*is_blocked)(void *owner);
    /* The shortest that the transport has seen, or UINT32_MAX if it cannot tell. */
    uint32_t (*least_round_trip_us)(void *owner);
    /* A stream that is not bulk has passed a few bytes on. */
    void (*on_small_message)(void);
    /* Whether bulk competes for cores with the small messages of other sessions. */
    bool (*is_crowded)(void);
    int64_t (*now_us)(void); /* by a monotonic clock */
};

/* The numbers are part of the saved state. */
enum retirement {
    RETIREMENT_NONE = 0,
    RETIREMENT_ANNOUNCED = 1, /* server: first GOAWAY sent; waiting for requests on their way */
    RETIREMENT_FINAL = 2,     /* closes with its last stream */
};

struct h2_view {
    bool is_started;
    bool is_settled; /* the peer's first SETTINGS have come. Until then, one stream only */
    bool is_spent;   /* retired, and without streams */
    bool has_output;
    const char *fault; /* or NULL. The output may end in half a frame: send none of it, and close */
    enum retirement retirement;
    size_t stream_count;
    uint32_t peer_most_streams;
    uint32_t opened_streams; /* so far, with the numbers that a peer has skipped */
    uint32_t round_trip_us;
    int32_t send_window;
    uint32_t peer_goaway_code;
};

struct h2_windows {
    uint32_t receive; /* what the peer may still send on the tunnel */
    uint32_t largest_stream;
    size_t blocked_streams; /* those to which the peer gives no more window */
};

/* `id` is for the log. NULL when out of memory. */
struct h2_session *h2_new(bool is_server, struct h2_settings settings, uint64_t id,
                          const struct h2_handler *handler, void *owner);
/* Queues the preface. False when out of memory. */
bool h2_start(struct h2_session *session);
/* Resets every stream, and takes no more input. What is queued can still be taken. */
void h2_close(struct h2_session *session, enum reason reason, const char *cause);
/* Needs a session without streams. Takes NULL. */
void h2_free(struct h2_session *session);

/* May rearrange `bytes`. */
void h2_receive(struct h2_session *session, uint8_t *bytes, size_t length);
/* Fills `out` with frames, pulling DATA from the streams' owners, and returns their length. */
size_t h2_take_output(struct h2_session *session, uint8_t *out, size_t space);
void h2_drop_output(struct h2_session *session);
/* The memory in the frames that are queued. */
size_t h2_queued_bytes(const struct h2_session *session);

/* Sends a CONNECT. NULL when out of memory. */
struct stream *h2_open_stream(struct h2_session *session, const struct connect_request *request,
                              const struct stream_handler *handler, void *owner);
void h2_ping(struct h2_session *session);
/* Takes no new streams from now on. A server first serves the requests that are on their way, until
 * its PING is answered or h2_finish_retiring. */
void h2_retire(struct h2_session *session);
void h2_finish_retiring(struct h2_session *session);
/* Sends a last GOAWAY that reports no fault, unless that has been done. */
void h2_say_goodbye(struct h2_session *session);

/* While set, windows are small and have no headroom: the peer loses what it has not used of
 * it. That may take as long as the peer takes to fill the tunnel's window. */
void h2_set_narrow(struct h2_session *session, bool narrow);
/* While set, the peer gets no more connection credit. */
void h2_withhold_credit(struct h2_session *session, bool withhold);

struct h2_view h2_view(const struct h2_session *session);
/* Walks the streams, so it is for reports only. */
struct h2_windows h2_windows(const struct h2_session *session);
