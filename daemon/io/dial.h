/* A plain TCP connection being made, with a deadline. */
#pragma once

#include "io/socket_dial.h"
#include "io/worker.h"

/* Zeroed, with `done` set, a dial is idle. */
struct dial {
    /* Gets the socket, or -1 and the cause. A local connection is made at once, so this may run
     * inside dial_start. It never runs after dial_cancel. */
    void (*done)(struct dial *dial, int fd, const char *cause);
    struct address target;
    int failure; /* for `done`: the errno value, or 0 */
    ev_io watcher;
    ev_timer deadline;
};

/* `fd` is straight from io/socket_dial.h: a socket, which is taken over, or -1 with errno. */
void dial_start(struct dial *dial, int fd, const struct address *target);

void dial_cancel(struct dial *dial);
