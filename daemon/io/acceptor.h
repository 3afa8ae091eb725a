/* Takes connections from a listening socket, on the calling thread's loop. Out of descriptors or
 * memory, the listener would stay readable and spin the loop, so it then pauses. */
#pragma once

#include "base/address.h"

#include <ev.h>

/* Zero it, and set the first members. */
struct acceptor {
    /* `fd` becomes the callback's, which must not stop the acceptor. */
    void (*on_accepted)(struct acceptor *acceptor, int fd, const struct address *peer);
    void (*on_paused)(struct acceptor *acceptor, int failure); /* an errno value; may be NULL */
    void *context;
    unsigned burst; /* how many more than one it takes in a turn of the loop */

    ev_io listener;
    ev_timer pause;
    unsigned last_turn; /* in which it was readable */
};

/* The listener stays the caller's. With -1, the acceptor stays idle. */
void acceptor_start(struct acceptor *acceptor, int listener);
/* Accepts now, up to `most` connections. */
void acceptor_take(struct acceptor *acceptor, unsigned most);
/* Leaves the listener alone for a moment. */
void acceptor_pause(struct acceptor *acceptor);
/* Harmless if it was never started. */
void acceptor_stop(struct acceptor *acceptor);
