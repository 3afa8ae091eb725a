/* The keeper's small children, which it forks before it has threads. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Returns as fork does. Each process gets its end of a SOCK_SEQPACKET link with `link_flags`. */
pid_t child_fork(const char *name, int link_flags, int *link_fd, struct error *error);
/* In a child: renumbers its link to `last_fd`, and closes all above that. Exits if it cannot. */
void child_close_the_rest(int link_fd, int last_fd);
