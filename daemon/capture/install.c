#include "capture/install.h"

#include "base/file.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The words of `ip`'s arguments that name our rule and our route. systemd-networkd deletes those
 * that it did not make, unless their protocol is the kernel's. */
#define RULE(table) "priority", "32764", "fwmark", "0x111/0xfff", "lookup", table
#define ROUTE(table) "local", "default", "dev", "lo", "table", table
#define KEPT "protocol", "kernel"
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define DELETE_TABLE "table inet hboned\ndelete table inet hboned\n"

/* A pod's is istio-cni's. On a host, a number as round as that may well be in use. */
static const char *const routing_tables[] = {[SITE_POD] = "100", [SITE_HOST] = "15008"};

struct command {
    const char *const *words;
    const char *input;     /* the rest may be NULL */
    const char *harmless;  /* a complaint that holds this is no failure */
    struct buffer *output; /* is appended to */
};

/* `streams` are its stdin, stdout and stderr. Returns 0 or an errno value. */
static int spawn(const char *const *words, const int streams[3], int *status)
{
    /* An empty environment also keeps the program's complaints in English. */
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

static bool judge_complaint(const struct command *command, int fd, struct error *error)
{
    char said[400];
    ssize_t length = pread(fd, said, sizeof said - 1, 0);
    said[MAX(length, 0)] = '\0';
    said[strcspn(said, "\n")] = '\0';
    const char *const *words = command->words;
    return (command->harmless && strstr(said, command->harmless)) ||
           error_set(error, "%s %s %s failed: %s", words[0], words[1], words[2], said);
}

static bool run(struct command command, struct error *error)
{
    const char *input = command.input ?: "";
    int streams[3];
    int cause = 0;
    int status = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++) {
        if ((streams[i] = memfd_create(command.words[0], MFD_CLOEXEC)) < 0)
            cause = errno;
    }
    if (cause == 0 &&
        pwrite(streams[STDIN_FILENO], input, strlen(input), 0) != (ssize_t)strlen(input))
        cause = ENOMEM;
    if (cause == 0)
        cause = spawn(command.words, streams, &status);
    if (cause == 0 && command.output && !read_output(streams[STDOUT_FILENO], command.output))
        cause = ENOMEM;
    bool good =
        cause == 0
            ? status == 0 || judge_complaint(&command, streams[STDERR_FILENO], error)
            : error_set(error, "cannot run %s: %s%s", command.words[0], strerror(cause),
                        cause == ENOENT ? ". Install nftables and iproute2, and put them on PATH"
                                        : "");
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++) {
        if (streams[i] >= 0)
            close(streams[i]);
    }
    return good;
}

#define RUN(error, ...) run((struct command){.words = __VA_ARGS__}, error)

/* /proc/sys/net shows the namespace of whoever opens it. */
static bool has_ipv6(void)
{
    struct buffer disabled = {0};
    bool has =
        file_read("/proc/sys/net/ipv6/conf/lo/disable_ipv6", KIB, &disabled, &(struct error){0}) &&
        disabled.data[0] == '0';
    buffer_free(&disabled);
    return has;
}

static bool add_routes(const char *family, const char *table, struct error *error)
{
    return RUN(error, WORDS("ip", family, "route", "replace", ROUTE(table), KEPT)) &&
           RUN(error, WORDS("ip", family, "rule", "add", RULE(table), KEPT),
               .harmless = strerror(EEXIST));
}

static bool delete_routes(const char *family, const char *table, struct error *error)
{
    return RUN(error, WORDS("ip", family, "rule", "delete", RULE(table)),
               .harmless = strerror(ENOENT)) &&
           RUN(error,
               WORDS("ip", family, "route", "flush", "table", table, "type", "local", "dev", "lo",
                     "exact", "default"),
               .harmless = "table does not exist");
}

bool capture_install(enum capture_site site, const char *script, struct error *error)
{
    const char *table = routing_tables[site];
    return RUN(error, WORDS("nft", "-f", "-"), .input = script) &&
           RUN(error, WORDS("ip", "link", "set", "lo", "up")) && add_routes("-4", table, error) &&
           (!has_ipv6() || add_routes("-6", table, error));
}

/* The routes go first: by that, a keeper tells this from a flush of the firewall. */
bool capture_remove(enum capture_site site, struct error *error)
{
    const char *table = routing_tables[site];
    return delete_routes("-4", table, error) &&
           (access("/proc/sys/net/ipv6", F_OK) != 0 || delete_routes("-6", table, error)) &&
           RUN(error, WORDS("nft", "-f", "-"), .input = DELETE_TABLE);
}

bool capture_list(struct buffer *out, struct error *error)
{
    buffer_append_text(out, DELETE_TABLE);
    return RUN(error, WORDS("nft", "--stateless", "list", "table", "inet", "hboned"),
               .output = out);
}

void capture_print(enum capture_site site, const char *script)
{
    const char *table = routing_tables[site];
    printf("%s\n# And for each FAMILY that is on, -4 and -6:\n"
           "#   ip FAMILY route replace %s %s %s %s %s %s %s %s\n"
           "#   ip FAMILY rule add %s %s %s %s %s %s %s %s\n",
           script, ROUTE(table), KEPT, RULE(table), KEPT);
}
