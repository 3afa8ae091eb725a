/* Answers a carrier's requests (io/request.h). Whoever sends them may have taken the carrier over,
 * so each is checked against the keeper's own tables, and nothing in it is an address, a path or an
 * option. Runs on the threads of keeper/requests.c. */
#pragma once

#include "io/far_socket.h"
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
    /* Kept for a moment, since a pod that asks once soon asks again. */
    struct kept_netlink {
        bool is_open;
        int fd;
        uint32_t number;
        int64_t opened_ms;
    } diagnostics, netfilter;
};

/* `passed_fd` may be -1, and stays the caller's. */
void answer_request(struct answerer *answerer, const uint8_t *packet, size_t length, int passed_fd,
                    struct answer *out);
/* Closes the sockets that have been kept long enough, and so hold a namespace. Returns how long
 * until the next is due, or -1. */
int answerer_tidy(struct answerer *answerer, int64_t now_ms);
