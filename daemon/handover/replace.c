#include "handover/internal.h"

#include <fcntl.h>
#include <unistd.h>

static int parent_pipe = -1;

bool handover_fork_replacement(struct error *error)
{
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return error_set(error, "cannot start a successor: %s", strerror(errno));
    close(ends[child == 0 ? 0 : 1]);
    if (child == 0) {
        setsid();
        parent_pipe = ends[1];
        return true;
    }
    bool succeeded = false; /* also if the child dies without a word */
    if (read(ends[0], &succeeded, sizeof succeeded) != sizeof succeeded || !succeeded)
        fputs("hboned: the successor did not take over\n", stderr);
    _exit(succeeded ? EXIT_SUCCESS : EXIT_FAILURE);
}

bool replacement_is_pending(void)
{
    return parent_pipe >= 0;
}

void replacement_report(bool succeeded)
{
    if (parent_pipe < 0)
        return;
    UNUSED ssize_t written = write(parent_pipe, &succeeded, sizeof succeeded);
    close(parent_pipe);
    parent_pipe = -1;
}
