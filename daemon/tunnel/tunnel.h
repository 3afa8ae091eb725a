/* A tunnel: an h2 session, in either role, with the TLS, the socket and the deadlines around it. It
 * and its streams belong to the worker that made it. It frees itself, after on_closed. */
#pragma once

#include "h2/session.h"
#include "io/socket.h"
#include "process/budget.h"
#include "tls/tls_session.h"

struct tunnel;

/* The tunnels that one owner has on one worker. Zero it, and set the account if there is one. It
 * may be freed once it is empty. */
struct tunnel_group {
    struct budget_account *account; /* pays for their output */
    LIST_HEAD(, tunnel) members;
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

/* These take over `tls`, and `fd` or `outer_stream`, even when they fail; NULL then means that
 * memory ran out. */
struct tunnel *tunnel_connect(int dialing_fd, const struct address *peer, struct tls_session *tls,
                              struct tunnel_group *group);
struct tunnel *tunnel_accept(int fd, const struct address *peer, struct tls_session *tls,
                             struct tunnel_group *group);
/* A client inside an answered stream of another tunnel (double HBONE). */
struct tunnel *tunnel_connect_through(struct stream *outer_stream, const struct address *peer,
                                      struct tls_session *tls, struct tunnel_group *group);
/* `handler` may be NULL. */
void tunnel_set_owner(struct tunnel *tunnel, const struct tunnel_handler *handler, void *owner);

/* Whether a client may open a stream now. Retires a tunnel whose certificates have run out. */
bool tunnel_has_room(struct tunnel *tunnel);
/* Fails the tunnel if a revocation list now names its peer. */
void tunnel_check_revocation(struct tunnel *tunnel);
/* Closes at once and resets every stream. The first cause wins. */
void tunnel_fail(struct tunnel *tunnel, enum reason reason, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* For its streams, windows and retirement. It closes with its last stream once that is retired. Its
 * bytes and its life are the tunnel's alone to handle. */
struct h2_session *tunnel_h2(const struct tunnel *tunnel);
/* Call when the level of its group's account has changed. */
void tunnel_follow_budget(struct tunnel *tunnel);

/* The memory in its output, if the peer has taken none of that for `least_ms`; else 0. */
size_t tunnel_stalled_bytes(const struct tunnel *tunnel, int64_t least_ms);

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
};
struct tunnel_view tunnel_view(const struct tunnel *tunnel);
/* The streams that have been opened on it since the count was restarted, ended ones too. */
uint32_t tunnel_new_streams(const struct tunnel *tunnel);
void tunnel_restart_count(struct tunnel *tunnel);
/* Logs `event` at debug, with what identifies the tunnel. */
void tunnel_log(const struct tunnel *tunnel, const char *event);

/* The tunnels of `group`, from NULL to NULL. A tunnel stays in the
 * list until on_closed, so a loop may fail or retire any of them. */
struct tunnel *tunnel_next(const struct tunnel *tunnel, const struct tunnel_group *group);
