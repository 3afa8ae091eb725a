#include "capture/install.h"

#include "base/file.h"
#include "capture/routes.h"
#include "capture/rules.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define DELETE_TABLE(name) "table inet " name "\ndelete table inet " name "\n"

/* `streams` are its stdin, stdout and stderr. Returns 0 or an errno value. */
static int spawn(const char *const *words, const int streams[3], int *status)
{
    char *environment[] = {NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;
    int cause = 0;
    posix_spawn_file_actions_init(&actions);
    for (int i = STDIN_FILENO; cause == 0 && i <= STDERR_FILENO; i++)
        cause = posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    if (cause == 0)
        cause = posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environment);
    posix_spawn_file_actions_destroy(&actions);
    return cause == 0 && waitpid(child, status, 0) < 0 ? errno : cause;
}

static bool read_output(int fd, struct buffer *out)
{
    struct stat status;
    uint8_t *room = fstat(fd, &status) == 0 ? buffer_extend(out, (size_t)status.st_size) : NULL;
    return room && pread(fd, room, (size_t)status.st_size, 0) == status.st_size;
}

static bool report_complaint(const char *const *words, int fd, struct error *error)
{
    char said[400] = "";
    UNUSED ssize_t length = pread(fd, said, sizeof said - 1, 0);
    return error_set(error, "nft %s %s failed: %.*s", words[1], words[2], (int)strcspn(said, "\n"),
                     said);
}

/* Runs nft with `input`, and appends what it prints to `output`, unless that is NULL. */
static bool run_nft(const char *const *words, const char *input, struct buffer *output,
                    struct error *error)
{
    int streams[3];
    int cause = 0;
    int status = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++)
        if ((streams[i] = memfd_create("nft", MFD_CLOEXEC)) < 0)
            cause = errno;
    if (cause == 0 &&
        pwrite(streams[STDIN_FILENO], input, strlen(input), 0) != (ssize_t)strlen(input))
        cause = ENOMEM;
    if (cause == 0)
        cause = spawn(words, streams, &status);
    if (cause == 0 && output && !read_output(streams[STDOUT_FILENO], output))
        cause = ENOMEM;
    bool good = cause == 0
                    ? status == 0 || report_complaint(words, streams[STDERR_FILENO], error)
                    : error_set(error, "cannot run nft: %s%s", strerror(cause),
                                cause == ENOENT ? ". Install nftables, and put it on PATH" : "");
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++)
        file_close(streams[i]);
    return good;
}

static bool load_script(const char *script, struct error *error)
{
    return run_nft((const char *const[]){"nft", "-f", "-", NULL}, script, NULL, error);
}

bool capture_install(enum capture_site site, const char *script, struct error *error)
{
    return load_script(script, error) && routes_install(site, error);
}

/* The routes go first: by that, a warden tells this from a flush of the firewall. */
bool capture_remove(enum capture_site site, struct error *error)
{
    return routes_remove(site, error) &&
           load_script(DELETE_TABLE("hboned") DELETE_TABLE("hboned_zones"), error);
}

bool capture_list(struct buffer *out, struct error *error)
{
    static const char *const words[] = {"nft",  "--stateless", "list", "table",
                                        "inet", "hboned",      NULL};
    buffer_append_text(out, capture_zones_script());
    buffer_append_text(out, DELETE_TABLE("hboned"));
    return run_nft(words, "", out, error);
}

void capture_print(enum capture_site site, const char *script)
{
    puts(script);
    routes_print(site);
}
