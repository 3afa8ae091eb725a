/* A netlink socket in a pod's namespace, for a thread that has no event loop. It is kept for a
 * moment, since a pod that asks once soon asks again. */
#pragma once

#include "io/socket.h"

/* It starts zeroed, and serves one protocol. */
struct kept_netlink {
    bool is_open;
    int fd;
    uint32_t number;
    int64_t opened_ms;
};

/* The socket, which stays `kept`'s; or -1 with errno. */
int kept_netlink_fd(struct kept_netlink *kept, const struct place *place, int protocol);
/* Closes one that has been kept long enough, since it holds its namespace. Returns how long until
 * that is due, or -1. */
int kept_netlink_tidy(struct kept_netlink *kept, int64_t now_ms);
