#include "io/netns.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

int netns_open(const char *path, struct error *error)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    int cause = errno;
    struct statfs system;
    if (fd < 0) {
        error_set(error, "%s: %s", path, strerror(cause));
    } else if (fstatfs(fd, &system) != 0 || system.f_type != NSFS_MAGIC ||
               ioctl(fd, NS_GET_NSTYPE) != CLONE_NEWNET) {
        error_set(error, "%s: not a network namespace", path);
        close(fd);
        fd = -1;
        cause = EINVAL;
    }
    errno = cause;
    return fd;
}

bool netns_same(int one_fd, int other_fd)
{
    struct stat one;
    struct stat other;
    return fstat(one_fd, &one) == 0 && fstat(other_fd, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}
