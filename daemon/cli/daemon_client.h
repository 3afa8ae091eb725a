/* Asks a running daemon of this network namespace, over admin/tools_socket.h. */
#pragma once

#include "base/buffer.h"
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

/* For an answer that does not end. Sends the request and returns the socket, or -1 as above. */
int daemon_client_open(const struct daemon_request *request, struct error *error);
/* What follows the head, in the start of an answer. NULL if it has no head, or is a refusal. */
const char *daemon_client_find_body(const struct buffer *answer, struct error *error);
