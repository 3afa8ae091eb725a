/* New connections are aborted as fast as the path makes them, half before any answer and half after
 * an echo. Where that falls short of the rate, the stock makes up for it. */
#include "load.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    ABORTS_PER_SECOND = 5100, /* so that a late last turn leaves the whole above 5,000 */
    UNDER_WAY = 40,
};

static void abort_connection(int fd)
{
    struct linger linger = {.l_onoff = 1};
    must(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger), "SO_LINGER");
    close(fd);
}

static int dial_and_ask(const struct load *load)
{
    int fd = dial(load);
    must(write(fd, "?", 1), "write");
    return fd;
}

static int *open_stock(const struct load *load)
{
    struct rlimit limit;
    must(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    limit.rlim_cur = limit.rlim_max;
    must(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
    int *stock = allocate(load->flows, sizeof *stock);
    for (int i = 0; i < load->flows; i++) {
        stock[i] = dial_and_ask(load);
        if (must(read(stock[i], &(char){0}, 1), "read") == 0)
            errx(1, "a connection ended before its echo");
    }
    return stock;
}

static void begin(int poller, const struct load *load)
{
    int fd = dial_and_ask(load);
    watch(poller, fd, EPOLLIN, fd);
}

void run_abort(const struct load *load)
{
    int poller = must(epoll_create1(0), "epoll_create1");
    int *stock = open_stock(load);
    puts("open");
    long stocked = 0, early = 0, late = 0, failed = 0;
    double start = now();
    for (int i = 0; i < UNDER_WAY; i++)
        begin(poller, load);

    while (now() - start < load->seconds && stocked < load->flows) {
        struct epoll_event events[UNDER_WAY];
        for (int i = must(epoll_wait(poller, events, UNDER_WAY, 1), "epoll_wait"); i-- > 0;) {
            int fd = (int)events[i].data.u32;
            ++*(read(fd, &(char){0}, 1) == 1 ? &late : &failed);
            abort_connection(fd);
            abort_connection(dial(load));
            early++;
            begin(poller, load);
        }
        long due = (long)((now() - start) * ABORTS_PER_SECOND);
        while (stocked + early + late < due && stocked < load->flows)
            abort_connection(stock[stocked++]);
    }

    double seconds = now() - start;
    printf("{\"per_second\": %.0f, \"seconds\": %.2f, \"early\": %ld, \"late\": %ld, "
           "\"stocked\": %ld, \"failed\": %ld}\n",
           (double)(stocked + early + late) / seconds, seconds, early, late, stocked, failed);
    free(stock);
}
