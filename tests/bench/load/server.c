#include "load.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

struct service {
    int listener;
    bool echoes;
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
    static _Thread_local char chunk[BULK_CHUNK_BYTES];
    ssize_t length = read(fd, chunk, sizeof chunk);
    if (length <= 0 || (echoes && write(fd, chunk, length) != length))
        close(fd);
}

static void *serve(void *argument)
{
    const struct service *service = argument;
    int poller = must(epoll_create1(0), "epoll_create1");
    watch(poller, service->listener, EPOLLIN, service->listener);
    for (;;) {
        struct epoll_event events[EVENTS_PER_WAIT];
        int count = epoll_wait(poller, events, EVENTS_PER_WAIT, -1);
        for (int i = 0; i < count; i++) {
            int fd = (int)events[i].data.u32;
            if (fd == service->listener) {
                fd = must(accept(fd, NULL, NULL), "accept");
                watch(poller, fd, EPOLLIN, fd);
            } else {
                serve_chunk(fd, service->echoes);
            }
        }
    }
    return NULL;
}

/* On two threads, or an echo beside bulk would wait for this program and not for a proxy. */
void run_server(const struct load *load)
{
    struct service echo = {open_listener(load->address, 0), true};
    struct service sink = {open_listener(load->address, 1), false};
    pthread_t thread;
    errno = pthread_create(&thread, NULL, serve, &sink);
    must(-errno, "pthread_create");
    puts("listening");
    serve(&echo);
}
