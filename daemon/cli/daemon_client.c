#include "cli/daemon_client.h"

#include "admin/tools_socket.h"
#include "base/file.h"
#include "io/descriptors.h"

#include <http_parser.h>
#include <pwd.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    PATIENCE_S = 10,
    MOST_ANSWER_BYTES = 256 * MIB,
};

/* Any user can bind such a name, and make up answers. */
static bool is_trusted(uid_t user)
{
    if (user == 0 || user == geteuid())
        return true;
    const struct passwd *service = getpwnam("hboned"); /* of the systemd unit */
    return service && user == service->pw_uid;
}

static int connect_if_trusted(const char *text, pid_t wanted, struct ucred *stranger)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    size_t length = strnlen(text, sizeof name.sun_path - 1);
    memcpy(name.sun_path + 1, text, length);
    struct timeval patience = {.tv_sec = PATIENCE_S};
    struct ucred peer;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
        connect(fd, (struct sockaddr *)&name,
                (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length)) == 0 &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0) {
        if (wanted ? peer.pid == wanted : is_trusted(peer.uid))
            return fd;
        *stranger = peer;
    }
    close(fd);
    return -1;
}

static int connect_to_newest(pid_t wanted, struct error *error)
{
    FILE *sockets = fopen("/proc/self/net/unix", "re");
    if (!sockets) {
        error_set(error, "/proc/self/net/unix: %s", strerror(errno));
        return -1;
    }
    int newest = -1;
    long long newest_start = -1;
    struct ucred stranger = {0};
    for (char line[KIB]; fgets(line, sizeof line, sockets);) {
        line[strcspn(line, "\n")] = '\0';
        const char *name = strstr(line, "@" TOOLS_SOCKET_PREFIX);
        if (!name)
            continue;
        long long start = strtoll(name + sizeof TOOLS_SOCKET_PREFIX, NULL, 10);
        int fd = start > newest_start ? connect_if_trusted(name + 1, wanted, &stranger) : -1;
        if (fd < 0)
            continue;
        file_close(newest);
        newest = fd;
        newest_start = start;
    }
    fclose(sockets);
    if (wanted)
        error_set(error, "process %d is no daemon of this network namespace", wanted);
    else if (stranger.uid != 0)
        error_set(error, "the only daemon here belongs to user %u; to trust it, add --pid %d",
                  stranger.uid, stranger.pid);
    else
        error_set(error, "no daemon runs in this network namespace");
    errno = wanted || stranger.uid != 0 ? ESRCH : ECONNREFUSED;
    return newest;
}

static bool send_request(int fd, const struct daemon_request *request)
{
    struct buffer text = {0};
    buffer_printf(&text, "GET %s?", request->path);
    for (size_t i = 0; i < ARRAY_LENGTH(request->parameters) && request->parameters[i][0]; i++) {
        buffer_printf(&text, "%s%s=", i > 0 ? "&" : "", request->parameters[i][0]);
        for (const char *at = request->parameters[i][1]; *at; at++)
            buffer_printf(&text, "%%%02x", (unsigned char)*at);
    }
    buffer_append_text(&text, " HTTP/1.0\r\n\r\n");
    bool sent = !text.failed && send(fd, text.data, text.length, MSG_NOSIGNAL) >= 0;
    buffer_free(&text);
    return sent;
}

static bool receive_answer(int fd, struct buffer *answer, struct descriptors *passed)
{
    while (answer->length < MOST_ANSWER_BYTES && !answer->failed) {
        char bytes[16 * KIB];
        struct msghdr packet = {.msg_iov = &(struct iovec){bytes, sizeof bytes}, .msg_iovlen = 1};
        ssize_t length = descriptors_receive(fd, &packet, passed);
        if (length <= 0)
            return length == 0;
        buffer_append(answer, bytes, (size_t)length);
    }
    errno = ENOMEM;
    return false;
}

const char *daemon_client_find_body(const struct buffer *answer, struct error *error)
{
    const char *text = answer->length > 0 ? (const char *)answer->data : "";
    const char *body = strstr(text, "\r\n\r\n");
    if (!body)
        error_set(error, "the daemon hung up. It answers only root and its own user");
    else if (strtol(text + strcspn(text, " "), NULL, 10) != HTTP_STATUS_OK)
        error_set(error, "%.*s", (int)strcspn(body + 4, "\n"), body + 4);
    else
        return body + 4;
    return NULL;
}

static json_t *parse_answer(const struct buffer *answer, struct error *error)
{
    const char *body = daemon_client_find_body(answer, error);
    json_error_t fault;
    json_t *json = body ? json_loads(body, 0, &fault) : NULL;
    if (body && !json)
        error_set(error, "the daemon's answer is broken: %s", fault.text);
    return json;
}

int daemon_client_open(const struct daemon_request *request, struct error *error)
{
    int fd = connect_to_newest((pid_t)request->pid, error);
    /* A daemon that has hung up is told by what can be read. */
    if (fd < 0 || send_request(fd, request) || errno == EPIPE || errno == ECONNRESET)
        return fd;
    error_set(error, "the daemon does not answer: %s", strerror(errno));
    close(fd);
    errno = EIO;
    return -1;
}

json_t *daemon_client_ask(const struct daemon_request *request, int *descriptor,
                          struct error *error)
{
    if (descriptor)
        *descriptor = -1;
    int fd = daemon_client_open(request, error);
    if (fd < 0)
        return NULL;
    struct buffer answer = {0};
    struct descriptors passed = {0};
    json_t *json = NULL;
    if (receive_answer(fd, &answer, &passed) || errno == ECONNRESET)
        json = parse_answer(&answer, error);
    else
        error_set(error, "the daemon does not answer: %s", strerror(errno));
    if (descriptor)
        *descriptor = descriptors_take(&passed, 1);
    descriptors_close(&passed);
    buffer_free(&answer);
    close(fd);
    errno = EIO;
    return json;
}
