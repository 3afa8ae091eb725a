/* What a carrier may ask of its keeper. Each of its threads has a socket of its own to a thread of
 * the keeper's that does nothing else, so a request is answered at once, and the caller waits.
 *
 * A request is one packet: this struct, then a tail for some kinds. The reply is one too: an errno
 * value or 0, then the result. keeper/answers.c has the other side. */
#pragma once

#include "base/address.h"
#include "io/descriptors.h"

enum request_kind {
    /* These name a pod by `number`, or the daemon's own namespace by 0. */
    REQUEST_SOCKETS,     /* up to `count` of enum socket_kind `choice` */
    REQUEST_FAR_SOCKET,  /* the struct far_socket of `own` and `other`, with its mark */
    REQUEST_COPY_TRAITS, /* gives the passed socket the privileged traits of the last of those */
    REQUEST_ORIGIN,      /* of what came from `other` to the listener `own`, by protocol `choice` */
    REQUEST_SEND_BUFFER, /* lets the passed socket queue `count` bytes */
    REQUEST_SIGNATURE,   /* of the tail, by key `number` and the TLS algorithm `choice` */
    REQUEST_CERTIFICATE, /* a connection waits for the one whose key is the tail */
    REQUEST_RESOURCE,    /* as mesh_demand of the tail. The result is its bool */
    REQUEST_RESOLVER_FILE, /* a descriptor of enum resolver_file `choice` */
    /* These only tell something. */
    REQUEST_RESOLVED, /* lookup `number` gave the `count` IPs of the tail; if 0, it is the cause */
    REQUEST_LOG_LEVELS, /* the tail has one for each target */
    REQUEST_REPORT,     /* an HTTP client waits for ORDER_REPORT */
    REQUEST_STOP,
    REQUEST_DRAINED,
    REQUEST_KIND_COUNT,
};

enum resolver_file {
    RESOLVER_FILE_SERVERS, /* resolv.conf */
    RESOLVER_FILE_HOSTS,
};

enum {
    REQUEST_MOST_SOCKETS = 32,
    REQUEST_MOST_TAIL = 128 * 1024, /* a client of TLS 1.2 signs the whole handshake */
    REQUEST_MOST_RESULT = 2048,     /* a signature by RSA with 16,384 bits */
};

struct request {
    uint32_t kind;
    uint32_t number;
    uint32_t choice;
    uint32_t count;
    struct address own;
    struct address other;
};

/* Zero it, and set what the kind needs. */
struct request_call {
    struct request request;
    struct iovec tail;
    const int *passed_fd;
    struct iovec result;
    struct descriptors *descriptors; /* gets those of the reply */
};

/* In a carrier, before its workers ask anything. Takes the first of `list`: the control thread's
 * socket, and then theirs. */
bool requests_open(struct descriptors *list, int64_t patience_ms);
/* False in the keeper and the tools, which do such things themselves. */
bool requests_are_open(void);

/* The length of the result, or -1 with errno. A keeper that is stopped costs a thread one wait:
 * until it answers, further requests fail at once. */
ssize_t request_make(const struct request_call *call);

/* `failure` is an errno value, or 0. The descriptors that it does not take are closed. */
typedef void request_receiver(void *context, int failure, struct descriptors *passed);
/* For a kind whose reply has only descriptors. The keeper works on it while this thread goes on,
 * and `receive` is called by the thread's next request or request_collect. If false, with errno,
 * never. */
bool request_ahead(struct request request, request_receiver *receive, void *context);
/* Waits for that reply, if one is due. */
void request_collect(void);

/* For a kind that has no arguments and no result. */
bool request_tell(enum request_kind kind);
