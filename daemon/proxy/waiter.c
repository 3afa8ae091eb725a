#include "proxy/waiter.h"

static _Thread_local LIST_HEAD(, waiter) waiters;

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct waiter *waiter = CONTAINER_OF(timer, struct waiter, timer);
    waiter_cancel(waiter);
    waiter->retry(waiter);
}

bool waiter_wait(struct waiter *waiter, int64_t until_ms)
{
    waiter_cancel(waiter);
    if (until_ms <= worker_now_ms())
        return false;
    waiter->waiting = true;
    LIST_INSERT_HEAD(&waiters, waiter, listed);
    ev_init(&waiter->timer, on_timer);
    worker_start_timer(&waiter->timer, until_ms - worker_now_ms());
    return true;
}

void waiter_cancel(struct waiter *waiter)
{
    if (!waiter->waiting)
        return;
    waiter->waiting = false;
    LIST_REMOVE(waiter, listed);
    ev_timer_stop(worker_loop(), &waiter->timer);
}

void waiters_wake(void)
{
    /* Through the loop, since a retry may cancel or add any waiter. */
    struct waiter *waiter = NULL;
    LIST_FOREACH (waiter, &waiters, listed)
        ev_feed_event(worker_loop(), &waiter->timer, EV_TIMER);
}
