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

/* Serves until the process exits. `is_local` is for a Unix socket, which only root and the daemon's
 * own user may use. False when out of memory. */
bool http_server_start(int listener, bool is_local, const struct endpoint *endpoints);
/* A request waits for a new report from the keeper (admin/report.h). This says that one has
 * come, or that none will. */
void http_servers_resume(bool has_report);
