/* Accepts a pod's connections on its home worker, and picks a worker for each. */
#pragma once

#include "proxy/site.h"

/* These run on the pod's home worker, and are harmless if they have been done before. Starting
 * fails when out of memory; a later call starts what is missing. */
bool listeners_start(struct site *site);
/* Takes over `fd` in place of a listener that ignores new clients, and ends that in a moment. */
void listeners_replace(struct site *site, enum pod_listener kind, int fd);
/* With `take_queued`, first accepts the connections that closing would reset. */
void listeners_stop(struct site *site, bool take_queued);
/* Stops for a successor that has the same sockets. DNS queries under way are still answered. */
void listeners_yield(struct site *site);
