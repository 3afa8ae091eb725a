#include "base/log.h"
#include "base/settings.h"
#include "handover/internal.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define HOST_FOLDER "/run/hboned"

void (*handover_drain)(int64_t deadline_ms);
char *handover_path;

bool handover_is_enabled(bool from_file)
{
    return settings.handover_enabled &&
           (settings.handover_socket[0] ||
            (from_file ? access(HOST_FOLDER, F_OK) == 0 : !settings.dedicated));
}

static char *choose_path(bool from_file)
{
    if (settings.handover_socket[0] || from_file)
        return strdup(settings.handover_socket[0] ? settings.handover_socket
                                                  : HOST_FOLDER "/handover.sock");
    /* Istio's chart mounts the folder of the ZDS socket from the node. */
    const char *slash = strrchr(settings.zds_socket, '/');
    int folder_length = slash ? (int)(slash + 1 - settings.zds_socket) : 0;
    char *path = NULL;
    return asprintf(&path, "%.*shboned-handover.sock", folder_length, settings.zds_socket) < 0
               ? NULL
               : path;
}

bool handover_start(bool from_file, void (*drain)(int64_t deadline_ms), struct error *error)
{
    handover_drain = drain;
    if (!handover_is_enabled(from_file))
        return !replacement_is_pending() ||
               error_set(error,
                         "--replace needs hand-over: set handoverSocket, or make " HOST_FOLDER);
    handover_path = choose_path(from_file);
    if (!handover_path)
        return error_set(error, "out of memory");
    if (successor_start(error))
        return true;
    if (replacement_is_pending())
        return error_prefix(error, link_found_nobody() ? "there is no daemon to replace"
                                                       : "cannot replace the running daemon");
    if (!link_found_nobody())
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "cannot follow the running daemon; its flows will drain",
                   LOG_TEXT("error", error->text));
    predecessor_listen();
    return true;
}

bool handover_is_alone(void)
{
    return !successor_is_following() && !predecessor_is_yielding();
}

void handover_stop(void)
{
    successor_withdraw();
    predecessor_stop();
}
