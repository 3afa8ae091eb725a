/* A small HTTP/1.1 server on the control loop: one request for each connection, with limits on
 * connections, sizes and time. Large bodies go out in pieces, so that the loop keeps turning. */
#pragma once

#include "admin/http_request.h"
#include "admin/http_response.h"
#include "base/error.h"

typedef void http_handler(const struct http_request *request, struct http_response *response);

struct endpoint {
    const char *path; /* NULL ends a list */
    enum http_method method;
    http_handler *handle;
    const char *summary; /* for the index */
};

/* Serves `address`, which is "IP:PORT" or "localhost:PORT", until the process exits. */
bool http_server_start(const char *address, const struct endpoint *endpoints, struct error *error);
/* Whether servers started from now on let another daemon of this user listen on their ports. */
void http_server_share_ports(bool share);
/* The same on a listening Unix socket, for root and the daemon's own user only. False when out of
 * memory. */
bool http_server_start_local(int listener, const struct endpoint *endpoints);
