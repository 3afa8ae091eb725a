/* A socket for diagnostics in a pod's namespace, for one worker. It is taken for a question and
 * kept a moment for the next, so that a busy pod does not pay for it each time and an idle one has
 * none.
 */
#pragma once

#include "io/socket.h"
#include "io/worker.h"

/* Zero it, and set the place. */
struct netlink_line {
    const struct place *place;
    bool is_open;
    int fd;
    ev_timer idle;
};

/* The socket, which stays the line's; or -1. */
int netlink_line_fd(struct netlink_line *line);
/* May be repeated, and the line may be used again. */
void netlink_line_close(struct netlink_line *line);
