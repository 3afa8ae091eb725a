#include "handover/meeting.h"

#include "base/file.h"
#include "identity/revocation.h"
#include "io/socket.h"
#include "settings/settings.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    /* The formats of saved state that this release reads and writes. */
    FORMAT_LEAST = 1,
    FORMAT_MOST = 1,
    BACKLOG = 4,
};

static int fail(int fd, struct error *error, const char *action, const char *path)
{
    error_set(error, "cannot %s %s: %s", action, path, strerror(errno));
    file_close(fd);
    return -1;
}

static int open_for(const char *path, const char *suffix, struct sockaddr_un *name)
{
    name->sun_family = AF_UNIX;
    if (snprintf(name->sun_path, sizeof name->sun_path, "%s%s", path, suffix) <
        (int)sizeof name->sun_path)
        return socket_open(&PLACE_OWN, AF_UNIX, SOCK_SEQPACKET);
    errno = ENAMETOOLONG;
    return -1;
}

int meeting_listen(const char *path, struct error *error)
{
    /* Made aside and then renamed, so that the path never lacks a listener or its mode. */
    struct sockaddr_un name = {0};
    int fd = open_for(path, "~", &name);
    if (fd >= 0)
        unlink(name.sun_path);
    if (fd < 0 || bind(fd, (struct sockaddr *)&name, sizeof name) != 0 ||
        chmod(name.sun_path, S_IRUSR | S_IWUSR) != 0 || listen(fd, BACKLOG) != 0 ||
        rename(name.sun_path, path) != 0)
        return fail(fd, error, "listen on", path);
    return fd;
}

bool meeting_check_user(int fd, pid_t *peer, struct error *error)
{
    struct ucred other = {.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &(socklen_t){sizeof other});
    *peer = other.pid;
    return other.uid == geteuid() ||
           error_set(error, "the other end of the hand-over socket is user %u, not %u", other.uid,
                     geteuid());
}

int meeting_connect(const char *path, struct error *error)
{
    struct sockaddr_un name = {0};
    pid_t peer = 0;
    int fd = open_for(path, "", &name);
    if (fd < 0 || connect(fd, (struct sockaddr *)&name, sizeof name) != 0)
        return fail(fd, error, "connect to", path);
    if (meeting_check_user(fd, &peer, error))
        return fd;
    close(fd);
    errno = EACCES;
    return -1;
}

bool meeting_found_nobody(void)
{
    return errno == ENOENT || errno == ECONNREFUSED;
}

static uint64_t own_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/net", &status) == 0 ? status.st_ino : 0;
}

bool meeting_greet(struct link *link)
{
    HandoverHello hello = HANDOVER_HELLO__INIT;
    hello.least_format = FORMAT_LEAST;
    hello.most_format = FORMAT_MOST;
    hello.version = HBONED_VERSION;
    hello.node_name = (char *)settings.node_name;
    hello.takes_bytes = true;
    hello.network_namespace = own_namespace();
    HandoverMessage message = MESSAGE_OF(HELLO);
    message.hello = &hello;
    struct arena arena = {0};
    bool saved = revocation_save(&arena, &hello.revocation_files, &hello.n_revocation_files);
    if (saved)
        link_send(link, &message, NULL);
    arena_free(&arena);
    return saved || error_set(&link->failure, "out of memory");
}

bool meeting_agree(struct link *link, const HandoverMessage *message, struct agreement *out)
{
    struct error *error = &link->failure;
    const HandoverHello *hello = message->hello;
    if (message->kind != HANDOVER_MESSAGE__KIND__HELLO || !hello)
        return error_set(error, "the other process did not begin with a greeting");
    if (strcmp(hello->node_name, settings.node_name) != 0)
        return error_set(error, "the other process serves node \"%s\", not \"%s\"",
                         hello->node_name, settings.node_name);
    out->format = MIN(hello->most_format, FORMAT_MOST);
    out->takes_bytes = hello->takes_bytes;
    out->same_namespace =
        hello->network_namespace != 0 && hello->network_namespace == own_namespace();
    return out->format >= MAX(hello->least_format, FORMAT_LEAST) ||
           error_set(
               error, "release %s needs a state format from %u to %u, and this one has %d to %d",
               hello->version, hello->least_format, hello->most_format, FORMAT_LEAST, FORMAT_MOST);
}
