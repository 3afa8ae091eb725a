#include "io/acceptor.h"

#include "io/socket.h"
#include "io/worker.h"

#include <errno.h>

enum {
    PAUSE_MS = 100
};

static void on_readable(UNUSED struct ev_loop *loop, ev_io *watcher, int events)
{
    if (worker_rewatch(watcher, events))
        return;
    struct acceptor *acceptor = CONTAINER_OF(watcher, struct acceptor, listener);
    int fd = socket_accept(watcher->fd, &(struct address){0});
    if (fd >= 0) {
        acceptor->on_accepted(acceptor->context, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        worker_watch(watcher, 0);
        worker_start_timer(&acceptor->pause, PAUSE_MS);
    }
}

static void on_pause_over(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    worker_watch(&CONTAINER_OF(timer, struct acceptor, pause)->listener, EV_READ);
}

void acceptor_start(struct acceptor *acceptor, int listener,
                    void (*on_accepted)(void *context, int fd), void *context)
{
    acceptor->on_accepted = on_accepted;
    acceptor->context = context;
    ev_init(&acceptor->pause, on_pause_over);
    ev_io_init(&acceptor->listener, on_readable, listener, 0);
    worker_watch(&acceptor->listener, EV_READ);
}

void acceptor_stop(struct acceptor *acceptor)
{
    ev_io_stop(worker_loop(), &acceptor->listener);
    ev_timer_stop(worker_loop(), &acceptor->pause);
}
