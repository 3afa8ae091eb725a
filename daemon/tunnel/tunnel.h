/* A tunnel: one mutual-TLS HTTP/2 connection, in either role. It and its streams belong to the
 * worker that made it. It frees itself, after on_closed. */
#pragma once

#include "io/socket.h"
#include "tls/tls_session.h"
#include "tunnel/stream.h"

struct tunnel;

/* The headers of a request. All but `authority` may be NULL. */
struct connect_request {
    const char *authority;
    const char *baggage;
    const char *forwarded;
    const char *traceparent;
    const char *network; /* x-forwarded-network */
};

/* Any of these may be NULL, but a server needs on_request. */
struct tunnel_handler {
    /* The handshake is over, or the peer has changed its stream limit. */
    void (*on_room)(void *owner, struct tunnel *tunnel);
    /* A CONNECT arrived. Before returning, give the stream an owner, or close it. */
    void (*on_request)(void *owner, struct tunnel *tunnel, struct stream *stream,
                       const struct connect_request *request);
    /* The last stream has ended. May run inside a stream_ call, so it must only take note. */
    void (*on_idle)(void *owner, struct tunnel *tunnel);
    /* Runs once, from the loop, after every stream has had its on_reset. */
    void (*on_closed)(void *owner, struct tunnel *tunnel, enum reason reason, const char *cause);
};

/* These take over `tls`, and `fd` or `carrier`, even when they fail; NULL then means that memory
 * ran out. `group` is any pointer by which tunnel_next can find the tunnel. */
struct tunnel *tunnel_connect(int dialing_fd, const struct address *peer, struct tls_session *tls,
                              const void *group);
struct tunnel *tunnel_accept(int fd, const struct address *peer, struct tls_session *tls,
                             const void *group);
/* A client inside an answered stream of another tunnel (double HBONE). */
struct tunnel *tunnel_connect_through(struct stream *carrier, struct tls_session *tls,
                                      const void *group);
/* `handler` may be NULL. */
void tunnel_set_owner(struct tunnel *tunnel, const struct tunnel_handler *handler, void *owner);

/* Whether the peer's first SETTINGS have come. Until then a client may open one stream only. */
bool tunnel_is_settled(const struct tunnel *tunnel);
/* Whether a client may open a stream now. Retires a tunnel whose certificates have run out. */
bool tunnel_has_room(struct tunnel *tunnel);
/* Sends a CONNECT. Needs room. NULL when out of memory. */
struct stream *tunnel_open_stream(struct tunnel *tunnel, const struct connect_request *request,
                                  const struct stream_handler *handler, void *owner);
/* Takes no new streams from now on, tells a client so with GOAWAY, and closes with the last one. */
void tunnel_retire(struct tunnel *tunnel);
/* Fails the tunnel if a revocation list now names its peer. */
void tunnel_check_revocation(struct tunnel *tunnel);
/* Closes at once and resets every stream. The first cause wins. */
void tunnel_fail(struct tunnel *tunnel, enum reason reason, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* While set, streams have no headroom: the peer loses what it has not used of it. That may
 * take as long as the peer takes to fill the tunnel's window. */
void tunnel_set_narrow(struct tunnel *tunnel, bool narrow);
/* While set, the peer gets no more connection credit. */
void tunnel_withhold_credit(struct tunnel *tunnel, bool withhold);
/* Call before workers have tunnels. `observer` runs on a worker when a tunnel of its has had to
 * queue output, and must only take note. */
void tunnels_observe_backlog(void (*observer)(void));
/* The memory in what waits to be sent. */
size_t tunnel_queued_bytes(const struct tunnel *tunnel);

/* What can be told about a tunnel. */
struct tunnel_view {
    uint64_t id;
    bool is_server;
    bool is_inner;
    bool is_retired;
    const struct tls_session *tls; /* NULL until the handshake is over */
    int fd;                        /* -1 for an inner tunnel */
    struct address peer;
    struct address local;
    size_t stream_count;
    uint32_t round_trip_us;
    int64_t send_window;
    const void *group;
};
struct tunnel_view tunnel_view(const struct tunnel *tunnel);
struct tunnel_windows {
    uint32_t receive; /* what the peer may still send on the tunnel */
    uint32_t largest_stream;
    size_t blocked_streams; /* those to which the peer gives no more window */
};
/* Walks the streams, so it is for reports only. */
struct tunnel_windows tunnel_windows(const struct tunnel *tunnel);
/* Logs `event` at debug, with what identifies the tunnel. */
void tunnel_log(const struct tunnel *tunnel, const char *event);

/* This worker's tunnels of `group` (all, if that is NULL), from NULL to NULL. A tunnel stays in the
 * list until on_closed, so a loop may fail or retire any of them. */
struct tunnel *tunnel_next(const struct tunnel *tunnel, const void *group);
