/* A pod's DNS proxy. It runs on the pod's home worker. */
#pragma once

#include "pod/pod.h"

struct dns_server;

/* Takes over a redirected connection that is to reach its own server as any other TCP does. */
typedef void dns_pass_on(struct pod *pod, int fd, const struct address *client);

/* Answers on the pod's DNS listeners, which stay the pod's. NULL when out of memory. */
struct dns_server *dns_server_start(struct pod *pod, dns_pass_on *pass_on);
/* Stops using the listeners at once, and drops the queries under way. Takes NULL. */
void dns_server_stop(struct dns_server *server);
/* Leaves the listeners, which may then be closed, to another process. The server answers what it
 * has taken from them, and then frees itself. Takes NULL. */
void dns_server_retire(struct dns_server *server);
/* Whether this worker has a retired server that is still answering. */
bool dns_server_any_retiring(void);
