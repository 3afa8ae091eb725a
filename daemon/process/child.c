#include "process/child.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

pid_t child_fork(const char *name, int link_flags, int *link_fd, struct error *error)
{
    int ends[2];
    int type = SOCK_SEQPACKET | SOCK_CLOEXEC | link_flags;
    pid_t child = socketpair(AF_UNIX, type, 0, ends) == 0 ? fork() : -1;
    if (child < 0) {
        error_set(error, "cannot start %s: %s", name, strerror(errno));
        return -1;
    }
    bool is_child = child == 0;
    *link_fd = ends[is_child];
    close(ends[!is_child]);
    if (is_child)
        prctl(PR_SET_NAME, name);
    return child;
}

void child_close_the_rest(int link_fd, int last_fd)
{
    if (dup2(link_fd, last_fd) < 0)
        _exit(EXIT_FAILURE);
    closefrom(last_fd + 1);
}
