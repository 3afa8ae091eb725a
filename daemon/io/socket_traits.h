/* What an application chose for its socket, and what must therefore hold for ours when its bytes go
 * on with no tunnel. io/far_socket.h finds them out. */
#pragma once

#include "io/socket.h"

enum {
    CONGESTION_NAME_SIZE = 16
};

/* Zeroed, there are none: each is left alone while it is 0. */
struct socket_traits {
    int class; /* of traffic: the DSCP and ECN bits */
    int hops;
    int segment_bytes;
    int keepalive_idle_s;
    uint32_t priority;
    uint32_t mark;
    char congestion[CONGESTION_NAME_SIZE];
};

/* Adds what the client's SYN shows. Works once, on a socket from a SOCKET_KEEPS_SYN listener. */
void socket_traits_read_syn(int fd, struct socket_traits *traits);

/* `fd` belongs to `place`, and `traits` are the last that far_socket_traits gave this thread: for
 * those that take a capability, the keeper believes only what it has seen itself. An option that
 * the kernel refuses is passed over. */
void socket_traits_apply(const struct socket_traits *traits, const struct place *place, int fd,
                         bool v4);
/* The keeper's part of that. False if the kernel refuses any. */
bool socket_traits_apply_privileged(const struct socket_traits *traits, uint32_t own_mark, int fd);
