#include "load.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>

long must(long result, const char *doing)
{
    if (result < 0)
        err(1, "%s", doing);
    return result;
}

int open_socket(void)
{
    int fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "TCP_NODELAY");
    return fd;
}

void watch(int poller, int fd, uint32_t events, uint32_t tag)
{
    struct epoll_event event = {.events = events, .data.u32 = tag};
    must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        err(1, "calloc");
    return memory;
}

int dial(const struct load *load)
{
    int fd = open_socket();
    must(connect(fd, (const struct sockaddr *)&load->address, sizeof load->address), "connect");
    return fd;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(const struct load *);
    } modes[] = {
        {"serve", run_server},    {"bulk", run_bulk},   {"echo", run_echo},
        {"connect", run_connect}, {"hold", run_hold},   {"relay", run_relay},
        {"abort", run_abort},     {"night", run_night}, {"paced", run_paced},
    };
    struct load load = {.address.sin_family = AF_INET, .flows = 1};

    if (argc >= 4 && inet_pton(AF_INET, argv[2], &load.address.sin_addr) == 1) {
        load.address.sin_port = htons(strtol(argv[3], NULL, 10));
        if (argc > 4)
            load.flows = strtol(argv[4], NULL, 10);
        if (argc > 5)
            load.seconds = strtod(argv[5], NULL);
        signal(SIGPIPE, SIG_IGN);
        setlinebuf(stdout);
        for (size_t i = 0; i < sizeof modes / sizeof *modes && load.flows > 0; i++) {
            if (strcmp(argv[1], modes[i].name) == 0) {
                modes[i].run(&load);
                return 0;
            }
        }
    }
    errx(2,
         "usage: serve|relay|bulk|echo|night|paced|connect|hold|abort IPV4 PORT [FLOWS [SECONDS]]");
}
