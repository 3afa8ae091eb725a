/* Messages with descriptors, between two daemons of the same user, over a Unix packet socket. It is
 * driven by the loop, and gives up after `patience_ms` in which something due makes no progress.
 *
 * A message is cut into packets. The first begins with the message's length and its number of
 * descriptors, 32 bits each and big-endian; the others begin with a zero byte. A short message is
 * one packet, so it is sent whole or not at all. */
#pragma once

#include "base/arena.h"
#include "handover/exchange.pb-c.h"
#include "io/descriptors.h"
#include "io/worker.h"

#define MESSAGE_OF(name)                                                                           \
    ((HandoverMessage){.base = PROTOBUF_C_MESSAGE_INIT(&handover_message__descriptor),             \
                       .kind = HANDOVER_MESSAGE__KIND__##name})

/* A message on its way in or out. */
struct letter {
    const HandoverMessage *message; /* once it has come in whole */
    struct descriptors descriptors;
    struct arena arena;
    struct arena wire; /* of `bytes`, for one on its way in */
    ProtobufCBinaryData bytes;
    size_t bytes_done;
    size_t descriptors_left;
    STAILQ_ENTRY(letter) queued;
};

/* Zero it, and set the first four. The callbacks run from the loop, or inside link_wait. */
struct link {
    /* May take the letter's descriptors. False ends the link, with `failure` as the cause. */
    bool (*on_message)(struct link *link, struct letter *letter);
    /* Must call link_close. */
    void (*on_lost)(struct link *link);
    /* All that had to wait has been sent. May be NULL, and may send more. */
    void (*on_flushed)(struct link *link);
    int64_t patience_ms;
    bool awaits_answer; /* the owner's to set before it sends, and to clear in on_message */
    struct error failure;

    bool has_failed;
    bool has_dropped; /* a message that did not fit in memory */
    ev_io socket;
    ev_timer patience;
    struct letter incoming;
    STAILQ_HEAD(, letter) outgoing;
};

/* Takes over `fd`. */
void link_open(struct link *link, int fd);
void link_close(struct link *link);
/* Sends what it can at once. `descriptors` may be NULL, and must stay open until the link is
 * flushed or closed. A failure leads to on_lost. */
void link_send(struct link *link, const HandoverMessage *message,
               const struct descriptors *descriptors);
/* Ends it for a cause of the owner's. That leads to on_lost. */
void link_break(struct link *link, const char *cause);
/* Whether every message has been sent whole. It can still be asked inside on_lost. */
bool link_is_flushed(const struct link *link);
/* Blocks until the link has moved on. Only for a start, before the loop runs. */
void link_wait(struct link *link);
