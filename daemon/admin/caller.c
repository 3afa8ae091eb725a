#include "admin/caller.h"

#include "io/far_socket.h"
#include "process/open_descriptors.h"
#include "settings/settings.h"

#include <unistd.h>

/* Through SOCKS5 or a tunnel, anyone can have the daemon dial. The mark also gives away a
 * predecessor's socket, but the kernel shows it only to NET_ADMIN, and there may be none. */
static bool may_be_proxied(int fd, const struct far_socket *owner)
{
    if (owner->traits.mark != 0 && owner->traits.mark == settings.packet_mark)
        return true;
    /* A worker may have closed it before the search came by. */
    struct far_socket still;
    return open_descriptors_may_hold(owner->inode) || !far_socket_find_owner(fd, &still) ||
           still.inode != owner->inode;
}

bool caller_may_change(int fd, struct error *why_not)
{
    struct far_socket owner;
    if (!far_socket_find_owner(fd, &owner))
        return error_set(why_not, "the client is no process of this network namespace, has hung "
                                  "up, or the kernel lacks tcp_diag");
    if (owner.uid != 0 && owner.uid != geteuid())
        return error_set(why_not, "the client is user %u", owner.uid);
    if (may_be_proxied(fd, &owner))
        return error_set(why_not, "the connection came through the proxy");
    return true;
}
