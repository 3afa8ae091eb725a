/* Threads with a libev loop and a mailbox each: N workers, and the main thread for control. */
#pragma once

#include "base/error.h"

#include <ev.h>

enum {
    WORKERS_MOST = 256
};

struct worker;

/* Embed one in the object that it acts on. It must stay valid until `run` begins. */
struct task {
    void (*run)(struct task *task);
    struct task *next;
};

/* Makes the calling thread the control thread, on libev's default loop, and starts `count` workers
 * with signals blocked. They run until the process exits. */
bool workers_start(unsigned count, struct error *error);
unsigned workers_count(void);
struct worker *worker_at(unsigned index);
struct worker *worker_control(void);

/* The calling thread's. Modules keep their per-worker state in _Thread_local variables. */
struct worker *worker_self(void);
struct ev_loop *worker_loop(void);
/* The time at which this turn of the loop began, by the monotonic clock. */
int64_t worker_now_ms(void);

/* From any thread: runs `task` on `worker`. Tasks from one thread run in order. */
void worker_post(struct worker *worker, struct task *task);
/* From the control thread: runs `function` on each worker in turn, and waits for it. */
void workers_call(void (*function)(void *argument), void *argument);
/* Runs `task` on this thread once the present events are handled, before the loop sleeps. */
void worker_defer(struct task *task);

/* The share of the last moments that `worker` spent awake, 0 to 100. From any thread. */
unsigned worker_load(const struct worker *worker);
