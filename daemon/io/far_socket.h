/* Asks the kernel about an application's end of a connection inside one network namespace. Its FIN
 * waits behind the bytes that we have not read, so our own socket cannot tell that it has closed.
 */
#pragma once

#include "io/socket.h"

/* A descriptor for far_socket_is_open, which share_close must close. -1 on failure. */
int far_socket_lookup_open(const struct place *place);
/* Whether the other end of `fd` is known to be open for writing. False if it lies in another
 * namespace, or the kernel will not say. `lookup_fd` may be -1. */
bool far_socket_is_open(int lookup_fd, int fd);

struct far_owner {
    uid_t uid;
    ino_t inode;
    uint32_t mark; /* 0 too if the daemon lacks NET_ADMIN */
};
/* False unless a process holds the other end of `fd`, in the daemon's own namespace. */
bool far_socket_find_owner(int fd, struct far_owner *out);
