#include "admin/caller.h"

#include "io/far_socket.h"
#include "settings/settings.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

/* True also if it cannot tell. */
static bool may_be_open_here(ino_t socket_inode)
{
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return true;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(descriptors));) {
        struct stat status;
        found = fstatat(dirfd(descriptors), entry->d_name, &status, 0) == 0 &&
                S_ISSOCK(status.st_mode) && status.st_ino == socket_inode;
    }
    closedir(descriptors);
    return found;
}

/* Through SOCKS5 or a tunnel, anyone can have the daemon dial. The mark also gives away a
 * predecessor's socket, but the kernel shows it only to NET_ADMIN, and there may be none. */
static bool may_be_proxied(int fd, const struct far_owner *owner)
{
    if (owner->mark != 0 && owner->mark == settings.packet_mark)
        return true;
    /* A worker may have closed it before the search came by. */
    struct far_owner still;
    return may_be_open_here(owner->inode) || !far_socket_find_owner(fd, &still) ||
           still.inode != owner->inode;
}

bool caller_may_change(int fd, struct error *why_not)
{
    struct far_owner owner;
    if (!far_socket_find_owner(fd, &owner))
        return error_set(why_not, "the client is no process of this network namespace, has hung "
                                  "up, or the kernel lacks tcp_diag");
    if (owner.uid != 0 && owner.uid != geteuid())
        return error_set(why_not, "the client is user %u", owner.uid);
    if (may_be_proxied(fd, &owner))
        return error_set(why_not, "the connection came through the proxy");
    return true;
}
