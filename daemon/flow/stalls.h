/* One pod's relays on one worker that hold a sender back. A sender that has closed may be about to
 * lose its network, so its last bytes must then leave at once. No event tells of that close, and so
 * these relays are looked at in turn. Each pod has its own list: its stalls delay no other's. */
#pragma once

#include "io/socket.h"
#include "io/worker.h"

/* Embedded in what is looked at. */
struct stall {
    TAILQ_ENTRY(stall) listed;
    struct stalls *stalls;
};

struct stalls {
    const struct place *place;
    /* Returns whether `stall` needs further looks. It may add and remove only that stall. */
    bool (*look)(struct stall *stall);
    /* A relay has had to queue bytes. May be NULL, and must only take note. */
    void (*on_backlog)(void);
    TAILQ_HEAD(, stall) waiting;
    size_t count;
    ev_timer timer;
    int64_t period_ms;
    int lookup_fd;  /* for io/far_socket.h, while there are stalls; else -1 */
    bool is_narrow; /* the pod holds more than its part of the budget: nothing is read ahead */
};

void stalls_init(struct stalls *stalls, const struct place *place,
                 bool (*look)(struct stall *stall));
/* Needs an empty list. */
void stalls_stop(struct stalls *stalls);

/* These two may be repeated. Adding needs `stall->stalls`. */
void stall_add(struct stall *stall);
void stall_remove(struct stall *stall);
/* Whether the application at the other end of `fd` is known to be still open for writing. */
bool stalls_sender_is_open(struct stalls *stalls, int fd);
