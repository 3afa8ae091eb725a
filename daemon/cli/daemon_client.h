/* Asks a running daemon of this network namespace, over admin/tools_socket.h. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <sys/types.h>

struct daemon_request {
    long pid; /* of the daemon to ask; 0 for the newest that can be trusted */
    const char *path;
    const char *parameters[2][2]; /* keys and values; a NULL key is passed over */
};

/* NULL on failure, with errno ECONNREFUSED if no daemon runs. If `descriptor` is not NULL, it gets
 * the one that was passed, or -1. */
json_t *daemon_client_ask(const struct daemon_request *request, int *descriptor,
                          struct error *error);
