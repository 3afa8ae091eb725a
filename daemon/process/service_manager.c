#include "process/service_manager.h"

#include "base/file.h"
#include "io/socket.h"
#include "log/log.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/un.h>

static atomic_bool silenced;

void service_stop_notifying(void)
{
    silenced = true;
}

void service_notify(const char *state)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    const char *path = getenv("NOTIFY_SOCKET");
    if (!path || !path[0] || silenced)
        return;
    size_t length = strnlen(path, sizeof name.sun_path);
    memcpy(name.sun_path, path, length);
    if (path[0] == '@')
        name.sun_path[0] = '\0'; /* an abstract socket */

    /* A busy manager's queue may be full for a moment, and a lost READY would fail the start. */
    struct timeval patience = {.tv_sec = 1};
    int fd = socket_open(&PLACE_OWN, AF_UNIX, SOCK_DGRAM);
    if (fd < 0 || fcntl(fd, F_SETFL, 0) != 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
        sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&name,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
        LOG_FIELDS(LOG_WARN, LOG_APP, "cannot notify the service manager", LOG_TEXT("socket", path),
                   LOG_TEXT("cause", strerror(errno)));
    file_close(fd);
}
