#include "process/launcher.h"

#include "io/channel.h"
#include "process/child.h"
#include "process/confinement.h"

#include <fnmatch.h>
#include <linux/capability.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MOST_VARIABLES = 64,
    KEEPER_PATIENCE_MS = 60000,
};

static int link_fd = -1;
static bool is_gone;

/* A carrier gets its settings from the keeper, since variables may hold tokens. These only tune the
 * C library, the sanitizers and the tests' probes. */
static void choose_variables(char *out[MOST_VARIABLES + 1])
{
    static const char *const passed[] = {"LD_*",           "MALLOC_*",       "GLIBC_TUNABLES=*",
                                         "*SAN_OPTIONS=*", "OPENSSL_*cap=*", "HBONED_TEST_*"};
    size_t count = 0;
    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < ARRAY_LENGTH(passed) && count < MOST_VARIABLES; i++)
            if (fnmatch(passed[i], *variable, 0) == 0)
                out[count++] = *variable;
    out[count] = NULL;
}

/* Returns as fork does. */
static pid_t start_carrier(int channel_fd)
{
    char *variables[MOST_VARIABLES + 1];
    choose_variables(variables);
    pid_t child = (pid_t)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0L, 0L, 0L, 0L);
    if (child != 0)
        return child;
    /* By this path it is the keeper's program, even once an upgrade has replaced the file. */
    if (dup2(channel_fd, CARRIER_CHANNEL_FD) >= 0)
        execve("/proc/self/exe", (char *[]){"hboned", CARRIER_ARGUMENT, NULL}, variables);
    dprintf(STDERR_FILENO, "hboned: cannot run /proc/self/exe: %s\n", strerror(errno));
    _exit(EXIT_FAILURE);
}

static _Noreturn void serve(int fd)
{
    /* The keeper may have been given anything, such as a namespace. */
    child_close_the_rest(fd, CARRIER_CHANNEL_FD);
    fd = CARRIER_CHANNEL_FD;
    /* The program's libraries may lie in another user's folder. A carrier drops this at once. */
    bool is_fit = confinement_keep_only(CAPABILITY(CAP_DAC_READ_SEARCH), &(struct error){0});
    while (is_fit) {
        struct message order = {0};
        poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1);
        enum channel_result result = channel_receive(fd, &order, true, KEEPER_PATIENCE_MS);
        int channel_fd = descriptors_take(&order.descriptors, 1);
        errno = ENOMEM;
        pid_t child = result == CHANNEL_DONE ? start_carrier(channel_fd) : -1;
        struct message answer = {.numbers = {child, errno}};
        close(channel_fd);
        message_free(&order);
        is_fit = result != CHANNEL_BROKEN && channel_send(fd, &answer, KEEPER_PATIENCE_MS);
    }
    _exit(EXIT_SUCCESS);
}

bool launcher_start(struct error *error)
{
    pid_t child = child_fork("hboned-launcher", SOCK_NONBLOCK, &link_fd, error);
    if (child == 0)
        serve(link_fd);
    return child > 0;
}

pid_t launcher_launch(int channel_fd, int64_t patience_ms, struct error *error)
{
    struct message order = {.descriptors = descriptors_of(&channel_fd, 1)};
    struct message answer = {0};
    is_gone = is_gone || !channel_send(link_fd, &order, patience_ms) ||
              channel_receive(link_fd, &answer, false, patience_ms) != CHANNEL_DONE;
    pid_t child = is_gone ? -1 : (pid_t)answer.numbers[0];
    if (child < 0)
        error_set(error, "cannot start the carrier: %s",
                  is_gone ? "the launcher has ended" : strerror((int)answer.numbers[1]));
    message_free(&answer);
    return child;
}

bool launcher_is_gone(void)
{
    return is_gone;
}
