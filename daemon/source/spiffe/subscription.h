/* A stream of answers from a SPIFFE agent, which is opened again whenever it ends. */
#pragma once

#include "base/arena.h"
#include "grpc/grpc.h"
#include "io/worker.h"

struct trouble {
    enum {
        TROUBLE_NONE,
        TROUBLE_UNREACHABLE, /* the same for every stream to this agent */
        TROUBLE_PASSING,     /* a certificate that we have is still good */
        TROUBLE_REFUSED,     /* it is not */
    } kind;
    const char *cure; /* constant text */
    struct error cause;
};

struct subscription;

struct subscription_kind {
    const char *method;
    const ProtobufCMessageDescriptor *answer_type;
    const char *refusal_cure;
    /* NULL for an empty request. Gives NULL when out of memory. */
    const ProtobufCMessage *(*make_request)(struct subscription *subscription, struct arena *arena);
    /* Neither may stop this subscription. `answer` is wiped on return. */
    void (*on_answer)(struct subscription *subscription, const void *answer);
    void (*on_trouble)(struct subscription *subscription, const struct trouble *trouble);
};

/* Zeroed, it is stopped. */
struct subscription {
    const struct subscription_kind *kind;
    struct grpc_channel *channel;
    struct grpc_call *call;
    ev_timer timer; /* until the next call or, during one, its first answer */
    int64_t opened_ms;
    bool is_answered;
    unsigned failures;      /* in a row */
    struct buffer arriving; /* an answer, in part */
};

/* Opens a new stream from the loop, in place of any that it has. */
void subscription_start(struct subscription *subscription, struct grpc_channel *channel,
                        const struct subscription_kind *kind);
void subscription_stop(struct subscription *subscription);

/* The trouble of an answer that is ignored, for this cause. */
struct trouble trouble_of_malformed(const char *cause);
