#include "io/netlink_line.h"
#include "io/stock.h"

enum {
    IDLE_MS = 250
};

void netlink_line_close(struct netlink_line *line)
{
    if (!line->is_open)
        return;
    ev_timer_stop(worker_loop(), &line->idle);
    share_close(line->fd);
    line->is_open = false;
}

static void on_idle(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    netlink_line_close(CONTAINER_OF(timer, struct netlink_line, idle));
}

int netlink_line_fd(struct netlink_line *line)
{
    if (!line->is_open) {
        line->fd = stock_take(line->place, SOCKET_DIAGNOSTICS);
        if (line->fd < 0)
            return -1;
        line->is_open = true;
        ev_init(&line->idle, on_idle);
    }
    worker_start_timer(&line->idle, IDLE_MS);
    return line->fd;
}
