/* Starts TCP connections, and chooses the address and the port that they come from. */
#pragma once

#include "io/socket_traits.h"

/* Starts a TCP connection, from `source` (any host's address) if that is not NULL. When the socket
 * turns writable, socket_error tells the outcome. */
int socket_dial(const struct place *place, const struct ip *source, const struct address *target,
                unsigned flags);
/* The same on behalf of an application in `place`, whose address is `source`. Either that or
 * `traits` may be NULL. */
int socket_dial_like(const struct place *place, const struct ip *source,
                     const struct socket_traits *traits, const struct address *target,
                     unsigned flags);

/* Binds a new socket to `source` if that is an address of its namespace, and not of loopback. */
void socket_prefer_source(int fd, const struct ip *source);
