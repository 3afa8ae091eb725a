/* Asks conntrack what a redirection changed. SO_ORIGINAL_DST gives only TCP's destination. */
#pragma once

#include "io/socket.h"

/* The addresses as the application's socket has them. */
struct origin {
    struct address source;
    struct address destination;
};

/* `listener` got a datagram or a connection from `client`. Both return 0 or an errno value: ENOENT
 * if it is not tracked. The first takes NET_ADMIN and a socket of NETLINK_NETFILTER, so it is for
 * process/origin_finder.h, and a carrier has the other. */
int conntrack_find_origin(int netlink_fd, uint8_t protocol, const struct address *client,
                          const struct address *listener, struct origin *out);
int conntrack_ask_keeper(const struct place *place, uint8_t protocol, const struct address *client,
                         const struct address *listener, struct origin *out);
