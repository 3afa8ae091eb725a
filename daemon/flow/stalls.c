#include "flow/stalls.h"

#include "io/far_socket.h"

enum {
    /* Most senders that close do so just after the write that stalled. A kubelet takes hundreds of
     * milliseconds to remove the link of a pod that has ended. */
    FIRST_PERIOD_MS = 4,
    LONGEST_PERIOD_MS = 32,
    MOST_LOOKS_PER_TURN = 64,
};

static bool is_listed(const struct stall *stall)
{
    return stall->listed.tqe_prev != NULL;
}

void stall_remove(struct stall *stall)
{
    if (!is_listed(stall))
        return;
    TAILQ_REMOVE(&stall->stalls->waiting, stall, listed);
    stall->listed.tqe_prev = NULL;
    stall->stalls->count--;
}

void stall_add(struct stall *stall)
{
    struct stalls *stalls = stall->stalls;
    if (is_listed(stall))
        return;
    TAILQ_INSERT_HEAD(&stalls->waiting, stall, listed);
    stalls->count++;
    if (stalls->period_ms == FIRST_PERIOD_MS)
        return;
    stalls->period_ms = FIRST_PERIOD_MS;
    worker_start_timer(&stalls->timer, FIRST_PERIOD_MS);
}

void stalls_stop(struct stalls *stalls)
{
    assert(stalls->count == 0);
    ev_timer_stop(worker_loop(), &stalls->timer);
    netlink_line_close(&stalls->sockets);
    stalls->period_ms = 0;
}

static void on_period(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct stalls *stalls = CONTAINER_OF(timer, struct stalls, timer);
    for (size_t left = MIN(stalls->count, MOST_LOOKS_PER_TURN); left > 0; left--) {
        struct stall *stall = TAILQ_FIRST(&stalls->waiting);
        TAILQ_REMOVE(&stalls->waiting, stall, listed);
        TAILQ_INSERT_TAIL(&stalls->waiting, stall, listed);
        if (!stalls->look(stall))
            stall_remove(stall);
    }
    if (stalls->count == 0) {
        /* The socket closes once it is idle: bulk flows stall over and over, and each new one costs
         * a request to the keeper. */
        stalls->period_ms = 0;
        return;
    }
    stalls->period_ms = MIN(2 * stalls->period_ms, LONGEST_PERIOD_MS);
    worker_start_timer(timer, stalls->period_ms);
}

void stalls_init(struct stalls *stalls, const struct place *place,
                 bool (*look)(struct stall *stall))
{
    *stalls = (struct stalls){.look = look, .sockets = {.place = place}};
    TAILQ_INIT(&stalls->waiting);
    ev_init(&stalls->timer, on_period);
}
