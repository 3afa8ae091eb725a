/* Asks conntrack where a redirected datagram was going. SO_ORIGINAL_DST tells only of TCP. */
#pragma once

#include "io/socket.h"

/* `listener` got the datagram from `client`. Both return 0 or an errno value: ENOENT if it is not
 * tracked. The first takes NET_ADMIN and a socket of NETLINK_NETFILTER, so a carrier has the other.
 */
int conntrack_find_destination(int netlink_fd, const struct address *client,
                               const struct address *listener, struct address *out);
int conntrack_ask_keeper(const struct place *place, const struct address *client,
                         const struct address *listener, struct address *out);
