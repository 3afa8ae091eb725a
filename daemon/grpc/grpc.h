/* A gRPC client, for the control thread.
 *
 * A channel connects when a call needs it. Each call re-reads the token and the root file; new
 * roots or a new certificate of ours bring a new connection, and a file that turns unreadable
 * leaves the old ones in use. Nothing is retried here. Callbacks never run inside a function of
 * this header, and may call any of them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "identity/credential.h"
#include "log/log.h"

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

/* What these point to must last for good. */
struct grpc_options {
    const char *setting;          /* that gives the address, for messages */
    const char *address;          /* see grpc_address_is_valid */
    const char *alternative_name; /* also accepted in the server's certificate, unless "" */
    const char *roots; /* see grpc/roots.h. NULL, or a Unix socket, means no TLS, unless: */
    /* The server has this SPIFFE ID, or with "" that of a SPIRE agent, under the roots of our own
     * certificate. May be NULL. */
    const char *server_identity;
    /* A reference to the certificate to show, or NULL. May be NULL. */
    const struct credential *(*own_credential)(void);
    bool never_pings;
    json_t *extra_headers; /* an object of texts */
    /* Appends the value of a call's authorization header, or nothing if it is to have none. May be
     * NULL. */
    bool (*read_authorization)(struct buffer *out, struct error *error);
    const char *cluster_id; /* sent beside an authorization */
    enum log_target log_target;
};

/* The codes that we raise or tell apart. A server may send any other. */
enum grpc_code {
    GRPC_OK = 0,
    GRPC_CANCELLED = 1,
    GRPC_UNKNOWN = 2,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16,
};

struct grpc_status {
    enum grpc_code code;
    bool connected;     /* false if the call never reached a server */
    bool lost;          /* the connection ended under the call */
    struct error error; /* unless GRPC_OK: the code's name and the cause */
};

struct grpc_channel;
struct grpc_call;

/* HOST:PORT, tcp://HOST:PORT, unix:///PATH, unix:/PATH or /PATH. The message names `setting`. */
bool grpc_address_is_valid(const char *setting, const char *address, struct error *error);
/* Points into a valid address. NULL unless it is a Unix socket's. */
const char *grpc_address_path(const char *address);

/* NULL if the address is malformed, or memory ran out. A channel lasts for good. */
struct grpc_channel *grpc_channel_new(const struct grpc_options *options, struct error *error);

/* `response` is NULL unless the code is GRPC_OK, and is freed on return. The call is gone. */
typedef void grpc_unary_done(void *context, const struct grpc_status *status,
                             const ProtobufCMessage *response);

/* Calls `method`, such as "/package.Service/Method" (constant text). `request` is packed at once.
 * `done` runs once, within `timeout_ms`, unless the call is cancelled. NULL when out of memory. */
struct grpc_call *grpc_unary(struct grpc_channel *channel, const char *method,
                             const ProtobufCMessage *request,
                             const ProtobufCMessageDescriptor *response_type, int64_t timeout_ms,
                             grpc_unary_done *done, void *context);

struct grpc_stream_handler {
    /* The next bytes of a message, as they arrive, so that a large one need never be held whole.
     * Returning false ends the call with GRPC_INTERNAL and `error`. */
    bool (*on_piece)(void *context, const uint8_t *bytes, size_t length, bool ends_message,
                     struct error *error);
    /* Runs once, unless the call is cancelled. The call is gone. */
    void (*on_end)(void *context, const struct grpc_status *status);
};

/* Opens a two-way stream with no deadline. NULL when out of memory. */
struct grpc_call *grpc_stream(struct grpc_channel *channel, const char *method,
                              const struct grpc_stream_handler *handler, void *context);
/* Sends one request, and then only reads answers, of at most `most_bytes` each. */
struct grpc_call *grpc_subscribe(struct grpc_channel *channel, const char *method,
                                 const ProtobufCMessage *request, uint32_t most_bytes,
                                 const struct grpc_stream_handler *handler, void *context);
/* Queues a message, also before the stream has connected. If it cannot, the call soon ends. */
void grpc_send(struct grpc_call *call, const ProtobufCMessage *message);

/* Ends the call with no further callback. Takes NULL. */
void grpc_cancel(struct grpc_call *call);
