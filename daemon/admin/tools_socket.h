/* Where `hboned status`, `doctor`, `explain` and `watch` reach the daemon: HTTP on an abstract Unix
 * socket, which needs no writable folder and belongs to the daemon's network namespace.
 *
 *   GET /status?limit=N&pod=NAME    admin/status.h
 *   GET /explain?from=POD&to=TARGET admin/explain.h
 *   GET /watch                      admin/watch.h
 *   GET /namespace?uid=UID          the pod's network namespace, as SCM_RIGHTS */
#pragma once

#include "base/error.h"

/* The rest of the name grows with time, so a successor takes the tools over with no clash. */
#define TOOLS_SOCKET_PREFIX "hboned-tools-"

/* Serves root and the daemon's own user, until the process exits. */
/* False when out of memory. */
bool tools_socket_start(int listener);
