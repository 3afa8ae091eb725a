/* Threads with a libev loop and a mailbox each: N workers, and the main thread for control. */
#pragma once

#include "base/error.h"
#include "base/task.h"

#include <ev.h>
#include <pthread.h>

enum {
    WORKERS_MOST = 256
};

struct worker;

/* Makes the calling thread the control thread, on libev's default loop, and starts `count` workers
 * with signals blocked. They run until the process exits. */
bool workers_start(unsigned count, struct error *error);
unsigned workers_count(void);
struct worker *worker_at(unsigned index);
unsigned worker_index(const struct worker *worker);
struct worker *worker_control(void);

/* The calling thread's. Modules keep their per-worker state in _Thread_local variables. */
struct worker *worker_self(void);
/* For assertions. */
#define worker_is_control() (worker_self() == worker_control())
struct ev_loop *worker_loop(void);
/* The time at which this turn of the loop began, by the monotonic clock. */
int64_t worker_now_ms(void);

/* From any thread: runs `task` on `worker`. Tasks from one thread run in order. */
void worker_post(struct worker *worker, struct task *task);
/* From the control thread: runs `function` on one worker, or on each in turn, and waits for it. */
void worker_call(struct worker *worker, void (*function)(void *argument), void *argument);
void workers_call(void (*function)(void *argument), void *argument);

/* Starts or restarts a one-shot timer on this thread's loop. */
void worker_start_timer(ev_timer *timer, int64_t delay_ms);
/* Readies an idle `watcher`, and watches `fd` for `events`, which may be 0. Its `data` is taken. */
void worker_start_io(ev_io *watcher, void (*on_ready)(ev_io *watcher, int events), int fd,
                     int events);
/* Makes `watcher` wait for exactly `events` on this thread's loop; 0 stops it. */
void worker_watch(ev_io *watcher, int events);

static inline int worker_watched(const ev_io *watcher)
{
    bool wanted = ev_is_active(watcher) || ev_is_pending(watcher); /* epoll may have refused it */
    return wanted ? watcher->events & (EV_READ | EV_WRITE) : 0;
}

/* Call after stopping the watcher of a socket that another process has too, or that another thread
 * will close. libev leaves it in epoll until its next event, and rebuilds its whole set if the
 * descriptor is gone by then. Takes -1. */
void worker_unregister(int fd);

/* For a stopped watcher that will next be started on another thread's loop. */
void worker_release_io(ev_io *watcher);

/* From the control thread: posts it `task`, once, when some worker's load next reaches `load`. */
void workers_await_load(unsigned load, struct task *task);
/* The processor time that `worker` has had. From any thread. */
int64_t worker_used_us(const struct worker *worker);
/* The share of the last moments that `worker` spent awake, 0 to 100. From any thread. */
unsigned worker_load(const struct worker *worker);
/* Whether this thread is short of a core while any worker counts many small messages. */
bool worker_is_crowded(void);
void worker_count_small_message(void);
/* Numbers the turn of its loop that `worker` is in; 0 while it sleeps. From any thread. */
uint64_t worker_turn(const struct worker *worker);
pthread_t worker_thread(const struct worker *worker);
