/* Opens the sockets that listen in a pod, or takes those that another daemon has lent. For the
 * keeper. */
#pragma once

#include "pod/pod.h"

/* For pod_new. */
bool pod_open_listeners(struct pod *pod, const struct pod_spec *spec, struct error *error);

/* Before a last accept. Closing resets whoever has connected since, even if another proxy listens
 * on the port, while a client that is ignored tries again. Returns whether any listener now ignores
 * clients; those that another daemon may have are left alone. */
bool pod_ignore_new_clients(const struct pod *pod);

/* These two are for when its listeners are this daemon's to accept on. */

/* Gives those that were lent our options, which their connections inherit. */
void pod_renew_listeners(const struct pod *pod);

/* If the listener was lent and has other address families than ours would, returns ours; else -1.
 * Both then listen, until the caller ends the old one. */
int pod_open_replacement(const struct pod *pod, enum pod_listener which);
