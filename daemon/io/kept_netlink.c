#include "io/kept_netlink.h"

#include "base/clock.h"

#include <unistd.h>

enum {
    KEPT_MS = 250
};

static void close_kept(struct kept_netlink *kept)
{
    if (kept->is_open)
        close(kept->fd);
    kept->is_open = false;
}

int kept_netlink_fd(struct kept_netlink *kept, const struct place *place, int protocol)
{
    if (kept->is_open && kept->number == place->number)
        return kept->fd;
    close_kept(kept);
    struct place unmarked = {.namespace_fd = place->namespace_fd};
    int fd = socket_open_protocol(&unmarked, AF_NETLINK, SOCK_DGRAM, protocol);
    *kept = (struct kept_netlink){fd >= 0, fd, place->number, clock_monotonic_ms()};
    return fd;
}

int kept_netlink_tidy(struct kept_netlink *kept, int64_t now_ms)
{
    if (now_ms - kept->opened_ms >= KEPT_MS)
        close_kept(kept);
    return kept->is_open ? KEPT_MS : -1;
}
