/* One pod's relays on one worker that hold a sender back. A sender that has closed may be about to
 * lose its network, so its last bytes must then leave at once. No event tells of that close, and so
 * these relays are looked at in turn. Each pod has its own list: its stalls delay no other's. */
#pragma once

#include "io/far_socket.h"
#include "io/socket.h"
#include "io/worker.h"
#include "process/budget.h"

/* Embedded in what is looked at. */
struct stall {
    TAILQ_ENTRY(stall) listed;
    struct stalls *stalls;
};

struct stalls {
    /* Returns whether `stall` needs further looks. It may add and remove only that stall. */
    bool (*look)(struct stall *stall);
    struct budget_account *account; /* pays for what the relays queue; may be NULL */
    TAILQ_HEAD(, stall) waiting;
    size_t count;
    ev_timer timer;
    int64_t period_ms;
    struct netlink_line sockets; /* of the pod, for io/far_socket.h */
};

void stalls_init(struct stalls *stalls, const struct place *place,
                 bool (*look)(struct stall *stall));
/* Needs an empty list. */
void stalls_stop(struct stalls *stalls);

/* These two may be repeated. Adding needs `stall->stalls`. */
void stall_add(struct stall *stall);
void stall_remove(struct stall *stall);