/* A netlink socket in a pod's namespace, for one worker. It is made for a question and kept a
 * moment for the next, so that a busy pod does not pay for it each time and an idle one has none.
 */
#pragma once

#include "io/netlink.h"
#include "io/socket.h"
#include "io/worker.h"

/* Zero it, and set the first two. */
struct netlink_line {
    const struct place *place;
    int protocol;
    bool is_open;
    int fd;
    ev_timer idle;
};

/* As netlink_ask_on. */
int netlink_line_ask(struct netlink_line *line, const struct nlmsghdr *request,
                     netlink_reader *on_reply, void *context);

/* May be repeated, and the line may be asked again. */
void netlink_line_close(struct netlink_line *line);
