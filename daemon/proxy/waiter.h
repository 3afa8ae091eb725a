/* Waiting for the mesh or a certificate to change. */
#pragma once

#include "io/worker.h"

/* Zeroed, with `retry` set, a waiter is idle. */
struct waiter {
    void (*retry)(struct waiter *waiter);
    ev_timer timer;
    LIST_ENTRY(waiter) listed;
    bool waiting;
};

/* Runs `retry` once: at the next change, or at `until_ms`. False if that time has passed. */
bool waiter_wait(struct waiter *waiter, int64_t until_ms);
/* Harmless if it is idle. */
void waiter_cancel(struct waiter *waiter);
/* Something has changed: retries every waiter of this worker. */
void waiters_wake(void);
