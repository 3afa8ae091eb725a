#include "io/worker.h"

#include "base/clock.h"
#include "base/margin.h"
#include "base/queue.h"
#include "base/reserve.h"
#include "base/thread.h"
#include "io/load.h"

#include <malloc.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    TRIM_DELAY_MS = 2000,
    TRIM_MOST_LOAD = 10,
    REWATCH_DELAY_MS = 100,
};

struct worker {
    /* The thread's own. */
    _Alignas(CACHE_LINE) struct ev_loop *loop;
    int epoll_fd;
    ev_prepare before_sleep;
    ev_timer trim;
    ev_timer rewatch; /* runs while epoll refuses descriptors */
    int64_t awake_since_us;
    struct load_meter meter;
    bool is_crowded;
    bool just_trimmed;
    uint64_t turns;
    _Atomic uint64_t turn; /* the watchdog reads it, seldom */

    /* Shared with other threads. */
    _Alignas(CACHE_LINE) pthread_mutex_t mailbox_lock;
    struct task_list mailbox;
    ev_async doorbell;
    pthread_t thread;

    /* The thread writes these, and others read them. */
    _Alignas(CACHE_LINE) atomic_uint load;
    atomic_bool is_chatty;
    _Atomic int64_t load_measured_us;
};

static struct worker control;
static struct worker *workers;
static unsigned worker_count;
static _Thread_local struct worker *self;
static atomic_uint awaited_load;
static struct task *_Atomic on_awaited_load;

static void on_doorbell(UNUSED struct ev_loop *loop, UNUSED ev_async *watcher, UNUSED int events)
{
    pthread_mutex_lock(&self->mailbox_lock);
    struct task_list mail = self->mailbox;
    self->mailbox = (struct task_list){0};
    pthread_mutex_unlock(&self->mailbox_lock);
    task_list_run(mail);
}

static void on_before_sleep(UNUSED struct ev_loop *loop, UNUSED ev_prepare *watcher,
                            UNUSED int events)
{
    tasks_run_deferred();
    /* Any work but the trim itself earns another trim, so an idle thread sleeps for good. */
    if (!ev_is_active(&self->trim) && !self->just_trimmed)
        worker_start_timer(&self->trim, TRIM_DELAY_MS);
    self->just_trimmed = false;
}

/* Gives back what a burst left behind. */
static void on_trim(UNUSED struct ev_loop *loop, UNUSED ev_timer *watcher, UNUSED int events)
{
    if (worker_load(self) > TRIM_MOST_LOAD)
        return;
    queue_release_stock();
    malloc_trim(0);
    self->just_trimmed = true;
}

static void on_rewatch(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    /* Waking is enough. */
}

/* A worker that has fallen asleep publishes nothing more. */
static bool is_load_current(const struct worker *worker, int64_t now_us)
{
    return now_us - atomic_load(&worker->load_measured_us) <= 4 * (int64_t)LOAD_PERIOD_US;
}

static bool is_any_chatty(int64_t now_us)
{
    for (unsigned i = 0; i < worker_count; i++)
        if (atomic_load(&workers[i].is_chatty) && is_load_current(&workers[i], now_us))
            return true;
    return false;
}

static void publish_load(struct load load, int64_t now_us)
{
    atomic_store(&self->load, load.percent);
    atomic_store(&self->is_chatty, load.is_chatty);
    atomic_store(&self->load_measured_us, now_us);
    struct task *task = self != &control && on_awaited_load && load.percent >= awaited_load
                            ? atomic_exchange(&on_awaited_load, NULL)
                            : NULL;
    if (task)
        worker_post(&control, task);
}

/* These two run around each epoll_wait, and so measure the load and mark turns for the watchdog. */
static void on_sleep(struct ev_loop *loop)
{
    /* libev would sleep on its report of a descriptor that epoll has just refused. */
    if (ev_pending_count(loop) > 0 && !ev_is_active(&self->rewatch))
        ev_async_send(loop, &self->doorbell);
    atomic_store_explicit(&self->turn, 0, memory_order_relaxed);
    int64_t now_us = clock_monotonic_us();
    self->meter.awake_us += now_us - self->awake_since_us;
    if (!load_is_due(&self->meter, now_us))
        return;
    struct load load = load_take(&self->meter, now_us, clock_read_us(CLOCK_THREAD_CPUTIME_ID));
    publish_load(load, now_us);
    self->is_crowded = load.is_starved && is_any_chatty(now_us);
}

static void on_wake(UNUSED struct ev_loop *loop)
{
    self->awake_since_us = clock_monotonic_us();
    atomic_store_explicit(&self->turn, ++self->turns, memory_order_relaxed);
}

static bool prepare_worker(struct worker *worker, struct ev_loop *(*make_loop)(unsigned flags),
                           struct error *error)
{
    /* worker_unregister needs the loop's epoll descriptor, for which libev has no call. A new
     * descriptor is always the lowest that is free, and the wait below fails on any other kind. */
    int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    close(epoll_fd);
    struct ev_loop *loop = make_loop(EVBACKEND_EPOLL | EVFLAG_NOENV);
    if (!loop)
        return error_set(error, "cannot make an event loop: %s", strerror(errno));
    if (epoll_wait(epoll_fd, &(struct epoll_event){0}, 1, 0) != 0)
        return error_set(error, "cannot find the event loop's epoll descriptor");
    memset(worker, 0, sizeof *worker);
    worker->loop = loop;
    worker->epoll_fd = epoll_fd;
    worker->turn = worker->turns = 1;
    worker->awake_since_us = worker->meter.start_us = clock_monotonic_us();
    pthread_mutex_init(&worker->mailbox_lock, NULL);
    ev_async_init(&worker->doorbell, on_doorbell);
    ev_async_start(loop, &worker->doorbell);
    ev_prepare_init(&worker->before_sleep, on_before_sleep);
    ev_prepare_start(loop, &worker->before_sleep);
    ev_init(&worker->trim, on_trim);
    ev_init(&worker->rewatch, on_rewatch);
    ev_set_loop_release_cb(loop, on_sleep, on_wake);
    return true;
}

static void run_worker(void *argument)
{
    self = argument;
    queue_take_share(1 + worker_index(self));
    ev_run(self->loop, 0);
}

/* libev aborts if this fails. One thread makes all loops, so theirs would lie side by side. */
static void *resize_for_loop(void *memory, long size)
{
    struct margin *before = reserve_realloc(memory ? (struct margin *)memory - 1 : NULL,
                                            size > 0 ? (size_t)size + 2 * sizeof *before : 0);
    return before ? before + 1 : NULL;
}

bool workers_start(unsigned count, struct error *error)
{
    /* Under a sanitizer nothing else sets up glibc's heap, and two first trims at once crash. */
    malloc_trim(0);
    ev_set_allocator(resize_for_loop);
    self = &control;
    if (!prepare_worker(&control, ev_default_loop, error))
        return false;
    control.thread = pthread_self();
    workers = aligned_alloc(CACHE_LINE, (count + 1) * sizeof *workers);
    if (!workers)
        return error_set(error, "out of memory for %u workers", count);

    /* All loops first: a running worker could take the descriptor that one counts on. glibc opens
     * a file when a ninth thread allocates. */
    for (; worker_count < count; worker_count++)
        if (!prepare_worker(&workers[worker_count], ev_loop_new, error))
            return false;
    for (unsigned i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "worker-%u", (uint8_t)i);
        if (!thread_start(name, run_worker, &workers[i], &workers[i].thread, error))
            return false;
    }
    return true;
}

unsigned workers_count(void)
{
    return worker_count;
}

struct worker *worker_at(unsigned index)
{
    return &workers[index];
}

unsigned worker_index(const struct worker *worker)
{
    return (unsigned)(worker - workers);
}

struct worker *worker_control(void)
{
    return &control;
}

struct worker *worker_self(void)
{
    return self;
}

struct ev_loop *worker_loop(void)
{
    return self->loop;
}

int64_t worker_now_ms(void)
{
    return self->awake_since_us / 1000;
}

void worker_post(struct worker *worker, struct task *task)
{
    pthread_mutex_lock(&worker->mailbox_lock);
    task_list_push(&worker->mailbox, task);
    pthread_mutex_unlock(&worker->mailbox_lock);
    ev_async_send(worker->loop, &worker->doorbell);
}

struct call {
    struct task task;
    void (*function)(void *argument);
    void *argument;
    sem_t done;
};

static void run_call(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);
    call->function(call->argument);
    sem_post(&call->done);
}

void worker_call(struct worker *worker, void (*function)(void *argument), void *argument)
{
    assert(worker_is_control() && worker != &control); /* anything else could deadlock */
    struct call call = {.task.run = run_call, .function = function, .argument = argument};
    sem_init(&call.done, 0, 0);
    worker_post(worker, &call.task);
    while (sem_wait(&call.done) != 0)
        continue; /* a signal */
    sem_destroy(&call.done);
}

void workers_call(void (*function)(void *argument), void *argument)
{
    for (unsigned i = 0; i < worker_count; i++)
        worker_call(&workers[i], function, argument);
}

void worker_start_timer(ev_timer *timer, int64_t delay_ms)
{
    ev_timer_stop(self->loop, timer);
    ev_timer_set(timer, clock_seconds(delay_ms), 0);
    ev_timer_start(self->loop, timer);
}

void worker_watch(ev_io *watcher, int events)
{
    if (worker_watched(watcher) == events)
        return;
    /* Stopping forgets an event that has yet to be delivered, but epoll will report it again. */
    bool was_refused = !ev_is_active(watcher) && ev_is_pending(watcher);
    ev_io_stop(self->loop, watcher);
    if (was_refused)
        ev_io_set(watcher, watcher->fd, events);
    else
        ev_io_modify(watcher, events);
    if (events != 0)
        ev_io_start(self->loop, watcher);
}

static void on_io(struct ev_loop *loop, ev_io *watcher, int events)
{
    if (!(events & EV_ERROR)) {
        ((void (*)(ev_io *, int))watcher->data)(watcher, events);
        return;
    }
    /* When epoll has no room for a descriptor, libev stops its watcher and reports every event at
     * once. Unless the watcher is set anew, libev believes that epoll still has the descriptor. */
    ev_io_set(watcher, watcher->fd, watcher->events);
    ev_io_start(loop, watcher);
    if (!ev_is_active(&self->rewatch))
        worker_start_timer(&self->rewatch, REWATCH_DELAY_MS);
}

void worker_start_io(ev_io *watcher, void (*on_ready)(ev_io *watcher, int events), int fd,
                     int events)
{
    ev_io_init(watcher, on_io, fd, 0);
    watcher->data = (void *)on_ready;
    worker_watch(watcher, fd >= 0 ? events : 0);
}

void worker_unregister(int fd)
{
    if (fd >= 0)
        epoll_ctl(self->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

void worker_release_io(ev_io *watcher)
{
    assert(!ev_is_active(watcher) && !ev_is_pending(watcher));
    worker_unregister(watcher->fd);
    /* Or the other loop might believe what it knew of an earlier descriptor with this number. */
    ev_io_set(watcher, watcher->fd, 0);
}

void workers_await_load(unsigned load, struct task *task)
{
    awaited_load = load;
    on_awaited_load = task;
}

int64_t worker_used_us(const struct worker *worker)
{
    clockid_t clock;
    return pthread_getcpuclockid(worker->thread, &clock) == 0 ? clock_read_us(clock) : 0;
}

unsigned worker_load(const struct worker *worker)
{
    return is_load_current(worker, clock_monotonic_us()) ? atomic_load(&worker->load) : 0;
}

void worker_count_small_message(void)
{
    self->meter.small_messages++;
}

bool worker_is_crowded(void)
{
    return self->is_crowded;
}

uint64_t worker_turn(const struct worker *worker)
{
    return atomic_load_explicit(&worker->turn, memory_order_relaxed);
}

pthread_t worker_thread(const struct worker *worker)
{
    return worker->thread;
}
