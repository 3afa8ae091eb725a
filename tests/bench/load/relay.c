/* The floor: a relay behind the capture rules that only copies. Its calls block, which is enough
 * for loads whose readers always read. */
#include "load.h"

#include <stdbool.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    MOST_DESCRIPTORS = 1 << 16,
    PROXY_MARK = 1337,
    OPTION_ORIGINAL_DESTINATION = 80
};

static struct {
    int other;
    bool ended;
} sides[MOST_DESCRIPTORS];

static void pair_up(int poller, int listener)
{
    struct sockaddr_in target;
    int near = must(accept(listener, NULL, NULL), "accept");
    int far = open_socket();
    must(far < MOST_DESCRIPTORS && near < MOST_DESCRIPTORS ? 0 : -1, "too many connections");
    must(
        getsockopt(near, SOL_IP, OPTION_ORIGINAL_DESTINATION, &target, &(socklen_t){sizeof target}),
        "SO_ORIGINAL_DST");
    must(setsockopt(far, SOL_SOCKET, SO_MARK, &(int){PROXY_MARK}, sizeof(int)), "SO_MARK");
    if (connect(far, (struct sockaddr *)&target, sizeof target) != 0) {
        close(near); /* a load has ended, and its server with it */
        close(far);
        return;
    }
    sides[near].other = far;
    sides[far].other = near;
    sides[near].ended = sides[far].ended = false;
    watch(poller, near, EPOLLIN, near);
    watch(poller, far, EPOLLIN, far);
}

static void copy(int poller, int fd)
{
    static char chunk[BULK_CHUNK_BYTES];
    int other = sides[fd].other;
    ssize_t length = read(fd, chunk, sizeof chunk);
    if (length > 0 && write(other, chunk, length) == length)
        return;
    if (sides[other].ended) {
        close(fd);
        close(other);
        return;
    }
    sides[fd].ended = true;
    shutdown(other, SHUT_WR);
    must(epoll_ctl(poller, EPOLL_CTL_DEL, fd, NULL), "epoll_ctl");
}

void run_relay(const struct load *load)
{
    int poller = must(epoll_create1(0), "epoll_create1");
    int listener = open_listener(load->address, 0);
    watch(poller, listener, EPOLLIN, listener);
    puts("listening");
    for (;;) {
        struct epoll_event events[EVENTS_PER_WAIT];
        int count = epoll_wait(poller, events, EVENTS_PER_WAIT, -1);
        for (int i = 0; i < count; i++) {
            if ((int)events[i].data.u32 == listener)
                pair_up(poller, listener);
            else
                copy(poller, (int)events[i].data.u32);
        }
    }
}
