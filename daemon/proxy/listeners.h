/* Accepts a pod's connections on its home worker, and picks a worker for each. */
#pragma once

#include "proxy/site.h"

/* From the control thread, before a last accept. Closing resets whoever has connected since, even
 * if another proxy listens on the port, while a client that is ignored tries again. Returns whether
 * any listener now ignores clients; those that another process may have are left alone. */
bool listeners_ignore_new_clients(const struct pod *pod);

/* These run on the pod's home worker, and are harmless if they have been done before. Starting
 * fails when out of memory; a later call starts what is missing. */
bool listeners_start(struct site *site);
/* Replaces the borrowed ones whose address families are not those of the settings. */
void listeners_replace(struct site *site);
/* With `take_queued`, first accepts the connections that closing would reset. */
void listeners_stop(struct site *site, bool take_queued);
/* Stops for a successor that has the same sockets. DNS queries under way are still answered. */
void listeners_yield(struct site *site);
