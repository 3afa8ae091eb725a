#include "io/dial.h"

#include "settings/settings.h"

static void stop(struct dial *dial)
{
    ev_io_stop(worker_loop(), &dial->watcher);
    ev_timer_stop(worker_loop(), &dial->deadline);
}

static void finish(struct dial *dial, int fd, int failure)
{
    stop(dial);
    dial->failure = failure;
    if (failure == 0) {
        dial->done(dial, fd, NULL);
        return;
    }
    share_close(fd);
    struct error cause;
    error_set(&cause, "connecting to %s: %s", address_text(&dial->target).text, strerror(failure));
    dial->done(dial, -1, cause.text);
}

/* False while the connection is still being made. */
static bool try_finish(struct dial *dial, int fd)
{
    int events = socket_poll(fd, POLLOUT | POLLRDHUP);
    if (events == 0)
        return false;
    /* A server that accepted and then aborted was reached. The relay passes on what it sent. */
    bool reached = !(events & POLLERR) || socket_was_connected(fd);
    finish(dial, fd, reached ? 0 : socket_error(fd));
    return true;
}

static void on_writable(ev_io *watcher, UNUSED int events)
{
    try_finish(CONTAINER_OF(watcher, struct dial, watcher), watcher->fd);
}

static void on_deadline(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, deadline);
    finish(dial, dial->watcher.fd, ETIMEDOUT);
}

void dial_start(struct dial *dial, int fd, const struct address *target)
{
    dial->target = *target;
    /* A dial within a pod is over when connect returns, so it is tried before any watcher is set.
     */
    if (fd < 0) {
        finish(dial, fd, errno);
    } else if (!try_finish(dial, fd)) {
        worker_start_io(&dial->watcher, on_writable, fd, EV_WRITE);
        ev_init(&dial->deadline, on_deadline);
        worker_start_timer(&dial->deadline, settings.connect_timeout_ms);
    }
}

void dial_cancel(struct dial *dial)
{
    if (!worker_watched(&dial->watcher))
        return;
    stop(dial);
    share_close(dial->watcher.fd);
}
