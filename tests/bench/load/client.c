#include "load.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    STALL_MS = 20000,
    NIGHT_PAUSE_US = 5000,
    SAMPLES_MAX = 1 << 22,
};

struct flow {
    int fd;
    size_t received;
    double sent_at;
};

static char chunk[BULK_CHUNK_BYTES];

static int wait_for_events(int poller, struct epoll_event *events)
{
    int count = must(epoll_wait(poller, events, EVENTS_PER_WAIT, STALL_MS), "epoll_wait");
    if (count == 0)
        errx(1, "nothing moved for %d ms", STALL_MS);
    return count;
}

static void send_message(struct flow *flow)
{
    flow->received = 0;
    flow->sent_at = now();
    if (must(write(flow->fd, chunk, MESSAGE_BYTES), "write") != MESSAGE_BYTES)
        errx(1, "short write");
}

/* True once the whole echo is back. */
static bool receive_message(struct flow *flow)
{
    ssize_t length = must(read(flow->fd, chunk, MESSAGE_BYTES), "read");
    if (length == 0)
        errx(1, "a connection ended before its echo");
    flow->received += length;
    return flow->received == MESSAGE_BYTES;
}

/* Each has carried one echo, so that set-up is not part of what is measured. */
static struct flow *open_warm_flows(const struct load *load)
{
    struct flow *flows = allocate(load->flows, sizeof *flows);
    for (int i = 0; i < load->flows; i++) {
        flows[i].fd = dial(load);
        send_message(&flows[i]);
        while (!receive_message(&flows[i]))
            continue;
        if (load->pause_us > 0)
            usleep(load->pause_us);
    }
    return flows;
}

void run_bulk(const struct load *load)
{
    int poller = must(epoll_create1(0), "epoll_create1");
    int *fds = allocate(load->flows, sizeof *fds);
    for (int i = 0; i < load->flows; i++) {
        fds[i] = dial(load);
        must(fcntl(fds[i], F_SETFL, O_NONBLOCK), "fcntl");
        watch(poller, fds[i], EPOLLOUT, i);
    }

    puts("open");
    size_t sent = 0;
    double start = now();
    while (now() - start < load->seconds) {
        struct epoll_event events[EVENTS_PER_WAIT];
        for (int i = wait_for_events(poller, events) - 1; i >= 0; i--) {
            ssize_t length = write(fds[events[i].data.u32], chunk, sizeof chunk);
            if (length >= 0 || errno != EAGAIN)
                sent += must(length, "write");
        }
    }

    /* The sink closes when it has read everything, so bytes in buffers do not count as speed. */
    for (int i = 0; i < load->flows; i++)
        must(shutdown(fds[i], SHUT_WR), "shutdown");
    for (int i = 0; i < load->flows; i++) {
        must(fcntl(fds[i], F_SETFL, 0), "fcntl");
        must(read(fds[i], chunk, 1), "waiting for the sink to close");
    }
    printf("{\"bytes\": %zu, \"seconds\": %f}\n", sent, now() - start);
    free(fds);
}

static int compare_samples(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

void report_delays(float *samples_us, size_t kept, size_t count, double seconds)
{
    qsort(samples_us, kept, sizeof *samples_us, compare_samples);
    printf(
        "{\"count\": %zu, \"seconds\": %f, \"p50_us\": %.1f, \"p99_us\": %.1f, \"max_us\": %.1f}\n",
        count, seconds, samples_us[kept / 2], samples_us[kept * 99 / 100], samples_us[kept - 1]);
}

/* Keeps one message under way on each flow. With `redials`, each goes on a new connection. */
static void run_round_trips(const struct load *load, bool redials)
{
    int poller = must(epoll_create1(0), "epoll_create1");
    float *samples_us = allocate(SAMPLES_MAX, sizeof *samples_us);
    struct flow *flows = open_warm_flows(load);
    puts("open");
    size_t done = 0;
    double start = now();
    for (int i = 0; i < load->flows; i++) {
        watch(poller, flows[i].fd, EPOLLIN, i);
        send_message(&flows[i]);
    }

    for (int busy = load->flows; busy > 0;) {
        struct epoll_event events[EVENTS_PER_WAIT];
        for (int i = wait_for_events(poller, events) - 1; i >= 0; i--) {
            struct flow *flow = &flows[events[i].data.u32];
            if (!receive_message(flow))
                continue;
            double time = now();
            samples_us[done++ % SAMPLES_MAX] = (time - flow->sent_at) * 1e6;
            if (time - start >= load->seconds) {
                close(flow->fd);
                busy--;
                continue;
            }
            if (redials) {
                close(flow->fd);
                flow->fd = dial(load);
                watch(poller, flow->fd, EPOLLIN, events[i].data.u32);
            }
            send_message(flow);
        }
    }

    report_delays(samples_us, done < SAMPLES_MAX ? done : SAMPLES_MAX, done, now() - start);
    free(samples_us);
    free(flows);
}

void run_echo(const struct load *load)
{
    run_round_trips(load, false);
}

void run_night(const struct load *load)
{
    struct load slow = *load;
    slow.pause_us = NIGHT_PAUSE_US;
    run_round_trips(&slow, false);
}

void run_connect(const struct load *load)
{
    run_round_trips(load, true);
}

void run_hold(const struct load *load)
{
    free(open_warm_flows(load));
    puts("open");
    pause();
}
