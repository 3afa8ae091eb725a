#include "load.h"

#include <stdbool.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

/* An event's tag is a descriptor and these bits. */
enum {
    TAG_LISTENER = 1 << 30,
    TAG_ECHOES = 1 << 29,
    TAG_FD_MASK = TAG_ECHOES - 1,
};

int open_listener(struct sockaddr_in address, int port_offset)
{
    int fd = open_socket();
    address.sin_port = htons(ntohs(address.sin_port) + port_offset);
    must(bind(fd, (struct sockaddr *)&address, sizeof address), "bind");
    must(listen(fd, SOMAXCONN), "listen");
    return fd;
}

/* Writes may block: a client has one small message under way at most, so they never do. */
static void serve_chunk(int fd, bool echoes)
{
    static char chunk[BULK_CHUNK_BYTES];
    ssize_t length = read(fd, chunk, sizeof chunk);
    if (length <= 0 || (echoes && write(fd, chunk, length) != length))
        close(fd);
}

void run_server(const struct load *load)
{
    int poller = must(epoll_create1(0), "epoll_create1");
    int echo = open_listener(load->address, 0);
    int sink = open_listener(load->address, 1);
    watch(poller, echo, EPOLLIN, echo | TAG_LISTENER | TAG_ECHOES);
    watch(poller, sink, EPOLLIN, sink | TAG_LISTENER);
    puts("listening");

    for (;;) {
        struct epoll_event events[EVENTS_PER_WAIT];
        int count = epoll_wait(poller, events, EVENTS_PER_WAIT, -1);
        for (int i = 0; i < count; i++) {
            uint32_t tag = events[i].data.u32;
            if (tag & TAG_LISTENER) {
                int fd = must(accept(tag & TAG_FD_MASK, NULL, NULL), "accept");
                watch(poller, fd, EPOLLIN, fd | (tag & TAG_ECHOES));
            } else {
                serve_chunk(tag & TAG_FD_MASK, tag & TAG_ECHOES);
            }
        }
    }
}
