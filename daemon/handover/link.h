/* Messages with descriptors, between two daemons of the same user, over a Unix packet socket.
 *
 * A message is cut into packets. The first begins with the message's length and its number of
 * descriptors, 32 bits each and big-endian; the others begin with a zero byte. Calls block, for
 * LINK_PATIENCE_MS at most without progress. A short message is one packet, so it is sent whole or
 * not at all. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "handover/exchange.pb-c.h"
#include "io/descriptors.h"

#include <sys/types.h>

enum {
    /* The formats of saved state that this release reads and writes. */
    FORMAT_LEAST = 1,
    FORMAT_MOST = 1,
    LINK_PATIENCE_MS = 2000,
};

#define MESSAGE_OF(name)                                                                           \
    ((HandoverMessage){.base = PROTOBUF_C_MESSAGE_INIT(&handover_message__descriptor),             \
                       .kind = HANDOVER_MESSAGE__KIND__##name})

struct received {
    const HandoverMessage *message;
    struct descriptors descriptors;
    struct arena arena;
};

/* What two daemons have agreed on. */
struct agreement {
    uint32_t format;
    bool same_namespace;
};

/* These give -1 and a cause on failure. link_listen replaces whatever is at `path`. */
int link_listen(const char *path, struct error *error);
int link_accept(int listener, pid_t *peer, struct error *error);
int link_connect(const char *path, struct error *error);
/* Whether the link_connect that has just failed found nobody listening. */
bool link_found_nobody(void);

/* `descriptors` may be NULL. After a failure of either, the link is of no more use. */
bool link_send(int link, const HandoverMessage *message, const struct descriptors *descriptors,
               struct error *error);
/* Release `out` whatever the result. */
bool link_receive(int link, struct received *out, struct error *error);
void link_release(struct received *received);

bool link_send_hello(int link, struct error *error);
bool link_agree(const HandoverMessage *message, struct agreement *out, struct error *error);
