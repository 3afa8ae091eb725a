/* The daemon's way from serving to its exit. Whoever has a part in a stage observes it, and the one
 * named below moves on to the next. For the keeper's control thread only. */
#pragma once

#include "base/prelude.h"

enum lifecycle_stage {
    LIFECYCLE_SERVING,
    LIFECYCLE_STOPPING, /* told to stop, or replaced. handover/ moves what it can to a successor */
    LIFECYCLE_DRAINING, /* the listeners are closed. The carrier lets the flows run out */
    LIFECYCLE_DRAINED,  /* handover/ ends a move that has emptied the drain */
    LIFECYCLE_ENDED,    /* the control thread's loop returns */
};

/* It stays the caller's, for good. */
struct lifecycle_observer {
    void (*on_stage)(enum lifecycle_stage stage);
    void (*on_postponed)(void); /* may be NULL */
    SLIST_ENTRY(lifecycle_observer) listed;
};

void lifecycle_observe(struct lifecycle_observer *observer);
enum lifecycle_stage lifecycle_stage(void);
/* Harmless if that stage has been reached. Only LIFECYCLE_ENDED may skip any. */
void lifecycle_enter(enum lifecycle_stage next);
/* Once stopping: when the flows that remain are cut, by the monotonic clock. */
int64_t lifecycle_deadline_ms(void);

/* The drain gets its whole time from now. Works only a few times. */
void lifecycle_postpone_deadline(void);

/* Counts the other daemons that this one is in a hand-over with.  */
void lifecycle_count_peer(int change);
/* Whether this daemon is the node's only one, and means to stay. */
bool lifecycle_is_alone(void);
