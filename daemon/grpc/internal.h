/* What the files of the client share.
 *
 *   channel.c     one server: which connection takes the next call, and the call's headers
 *   call.c        one call: its messages, its deadline and its status
 *   connection.c  one HTTP/2 session, which carries calls over a transport
 *   transport.c   the way to the server: its name, the socket and TLS
 *
 * nghttp2 runs whole here, unlike in h2/: these connections are few, and are never handed over. */
#pragma once

#include "base/queue.h"
#include "grpc/grpc.h"
#include "grpc/grpc_framer.h"
#include "grpc/roots.h"
#include "grpc/transport.h"
#include "io/worker.h"

#include <nghttp2/nghttp2.h>

struct grpc_channel {
    struct grpc_options options;
    struct transport_target target;
    struct grpc_roots roots;
    const struct credential *credential; /* that `current` shows, or NULL */
    struct connection *current; /* takes new calls. Older ones live until their calls end */
};

struct connection {
    struct grpc_channel *channel;
    struct transport *transport;
    bool is_connected; /* until then, the session queues frames */
    nghttp2_session *session;
    ev_io reader;
    ev_io writer;
    ev_timer silence;
    bool pinged;
    struct error error;
    LIST_HEAD(, grpc_call) calls;
};

struct grpc_call {
    struct connection *connection; /* NULL once the call has ended */
    LIST_ENTRY(grpc_call) link;
    int32_t stream_id;
    ev_timer timer; /* the deadline; once the call has ended, it reports that and frees the call */
    struct queue unsent;
    bool has_one_request; /* our side ends with it */
    struct grpc_framer framer;
    bool has_code; /* the server has sent grpc-status */
    struct grpc_status status;

    void *context;
    bool cancelled;
    const struct grpc_stream_handler *handler; /* NULL for a unary call, which uses the rest */
    grpc_unary_done *done;
    const ProtobufCMessageDescriptor *response_type;
    struct buffer response;
    bool answered;
};

/* Gives the call a stream on the channel's connection, or fails with the call's own error. */
bool channel_attach(struct grpc_channel *channel, struct grpc_call *call, const char *method,
                    int64_t timeout_ms);

/* Ends the call, unless it has ended: the first cause wins. */
void call_fail(struct grpc_call *call, enum grpc_code code, const char *cause);
/* The session's user data must be its connection. */
void calls_set_callbacks(nghttp2_session_callbacks *callbacks);
extern const nghttp2_data_provider calls_data_provider;

/* NULL when out of memory. */
struct connection *connection_open(struct grpc_channel *channel);
void connection_add_call(struct connection *connection, struct grpc_call *call);
/* Frames are written, and spent connections closed, from the loop: never inside nghttp2. */
void connection_wake(struct connection *connection);
/* It takes no more calls, and closes with its last. */
void connection_retire(struct connection *connection);
