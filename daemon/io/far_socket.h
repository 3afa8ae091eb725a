/* Asks the kernel about an application's end of a connection inside one network namespace. Its FIN
 * waits behind the bytes that we have not read, so our own socket cannot tell that it has closed.
 */
#pragma once

#include "io/netlink_line.h"
#include "io/socket_traits.h"

/* The kernel cannot tell of a socket in another namespace, such as that of a container inside the
 * pod. */
struct far_socket {
    uint32_t state;
    uint32_t unread_bytes;
    uid_t uid;
    uint32_t inode;
    struct socket_traits traits; /* the mark is 0 too if the asker lacks NET_ADMIN */
};

/* The connected socket with these addresses, through a socket of NETLINK_SOCK_DIAG. */
bool far_socket_find(int netlink_fd, const struct address *own, const struct address *other,
                     bool with_traits, struct far_socket *out);

/* Whether the other end of `fd` is known to be open for writing. */
bool far_socket_is_open(struct netlink_line *line, int fd);

/* The bytes that the other end of `fd` has received and not read; 0 if that is not known. */
size_t far_socket_unread(struct netlink_line *line, int fd);

/* Those of the other end of `fd`. False, and none, if it is not found. It asks the keeper. */
bool far_socket_traits(const struct place *place, int fd, struct socket_traits *out);

/* Whether the namespace has a connected socket with these addresses. */
bool far_socket_exists(struct netlink_line *line, const struct address *own,
                       const struct address *other);

/* False unless a process holds the other end of `fd`, in the daemon's own namespace. Likewise. */
bool far_socket_find_owner(int fd, struct far_socket *out);
