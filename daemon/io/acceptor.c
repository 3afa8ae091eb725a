#include "io/acceptor.h"

#include "io/worker.h"

enum {
    PAUSE_MS = 100
};

void acceptor_pause(struct acceptor *acceptor)
{
    worker_watch(&acceptor->listener, 0);
    worker_start_timer(&acceptor->pause, PAUSE_MS);
}

void acceptor_take(struct acceptor *acceptor, unsigned most)
{
    for (unsigned i = 0; i < most && acceptor->listener.fd >= 0; i++) {
        union socket_address name = {0};
        int fd = accept4(acceptor->listener.fd, &name.any, &(socklen_t){sizeof name},
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            struct address peer = address_from_socket(&name);
            acceptor->on_accepted(acceptor, fd, &peer);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED) {
            if (acceptor->on_paused)
                acceptor->on_paused(acceptor, errno);
            acceptor_pause(acceptor);
            return;
        }
    }
}

static void on_readable(ev_io *watcher, UNUSED int events)
{
    struct acceptor *acceptor = CONTAINER_OF(watcher, struct acceptor, listener);
    /* The call that finds no more costs the kernel a socket, so it is made only if there seems to
     * be a backlog. */
    unsigned turn = ev_iteration(worker_loop());
    bool has_backlog = turn == acceptor->last_turn + 1;
    acceptor->last_turn = turn;
    acceptor_take(acceptor, has_backlog ? 1 + acceptor->burst : 1);
}

static void on_pause_over(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    worker_watch(&CONTAINER_OF(timer, struct acceptor, pause)->listener, EV_READ);
}

void acceptor_start(struct acceptor *acceptor, int listener)
{
    ev_init(&acceptor->pause, on_pause_over);
    worker_start_io(&acceptor->listener, on_readable, listener, EV_READ);
}

void acceptor_stop(struct acceptor *acceptor)
{
    ev_io_stop(worker_loop(), &acceptor->listener);
    ev_timer_stop(worker_loop(), &acceptor->pause);
}
