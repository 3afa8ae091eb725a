/* Answers a carrier's requests (io/request.h). Whoever sends them may have taken the carrier over,
 * so each is checked against the keeper's own tables, and nothing in it is an address, a path or an
 * option. Runs on the threads of keeper/requests.c. */
#pragma once

#include "io/far_socket.h"
#include "io/kept_netlink.h"
#include "io/request.h"

struct answer {
    int failure; /* an errno value, or 0 */
    size_t length;
    uint8_t result[REQUEST_MOST_RESULT];
    int fds[REQUEST_MOST_SOCKETS]; /* the caller's to close */
    size_t fd_count;
};

/* One thread's. It starts zeroed. */
struct answerer {
    struct socket_traits traits; /* of the last socket that it found */
    /* Never one that the carrier has had: the keeper would believe what it reads there. */
    struct kept_netlink diagnostics;
};

/* `passed_fd` may be -1, and stays the caller's. */
void answer_request(struct answerer *answerer, const uint8_t *packet, size_t length, int passed_fd,
                    struct answer *out);
