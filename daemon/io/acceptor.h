/* Takes connections from a listening socket, on the calling thread's loop. Out of descriptors, the
 * listener would stay readable and spin the loop, so it then pauses. */
#pragma once

#include <ev.h>

/* Starts zeroed. */
struct acceptor {
    ev_io listener;
    ev_timer pause;
    void (*on_accepted)(void *context, int fd);
    void *context;
};

/* The listener stays the caller's, and each `fd` becomes the callback's. */
void acceptor_start(struct acceptor *acceptor, int listener,
                    void (*on_accepted)(void *context, int fd), void *context);
/* Harmless if it was never started. */
void acceptor_stop(struct acceptor *acceptor);
