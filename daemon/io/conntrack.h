/* Asks conntrack where a redirected datagram was going. SO_ORIGINAL_DST tells only of TCP. */
#pragma once

#include "io/netlink_line.h"

/* `line` is of NETLINK_NETFILTER. `listener` got the datagram from `client`. Returns 0 or an errno
 * value: ENOENT if it is not tracked. */
int conntrack_find_destination(struct netlink_line *line, const struct address *client,
                               const struct address *listener, struct address *out);
