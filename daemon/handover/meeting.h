/* How two daemons find each other at the hand-over socket, and what they agree on first. */
#pragma once

#include "handover/link.h"

struct agreement {
    uint32_t format;
    bool same_namespace;
    bool takes_bytes;
};

/* Both give -1 and a cause on failure. meeting_listen replaces whatever is at `path`. */
int meeting_listen(const char *path, struct error *error);
int meeting_connect(const char *path, struct error *error);
/* Whether the meeting_connect that has just failed found nobody listening. */
bool meeting_found_nobody(void);
/* Whether the other end of `fd` runs as our user. */
bool meeting_check_user(int fd, pid_t *peer, struct error *error);

/* These two set link->failure. */
bool meeting_greet(struct link *link);
bool meeting_agree(struct link *link, const HandoverMessage *message, struct agreement *out);
