/* Echoes at a fixed rate. A client that waits for each answer sends nothing during a stall, and so
 * counts it once. Here each message is due at its own time, and its delay runs from then. */
#include "load.h"

#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    PER_SECOND = 2000,
    WARM_UP_MESSAGES = PER_SECOND / 4, /* meanwhile, a load beside it gets up to speed */
    STALL_S = 20,
};

/* Until `until`, or an answer. Returns how many bytes came. */
static size_t await_bytes(int fd, double until)
{
    static char bytes[BULK_CHUNK_BYTES];
    double left = until - now();
    struct timespec wait = {0};
    if (left > 0)
        wait = (struct timespec){(time_t)left, (long)((left - (double)(time_t)left) * 1e9)};
    if (must(ppoll(&(struct pollfd){fd, POLLIN, 0}, 1, &wait, NULL), "ppoll") == 0)
        return 0;
    ssize_t length = must(read(fd, bytes, sizeof bytes), "read");
    if (length == 0)
        errx(1, "a connection ended before its echo");
    return (size_t)length;
}

void run_paced(const struct load *load)
{
    static const char message[MESSAGE_BYTES];
    size_t total = WARM_UP_MESSAGES + (size_t)(load->seconds * PER_SECOND) + 1;
    float *samples_us = allocate(total, sizeof *samples_us);
    prctl(PR_SET_TIMERSLACK, 1L);
    int fd = dial(load);
    must(write(fd, message, 1), "write");
    if (await_bytes(fd, now() + STALL_S) != 1)
        errx(1, "no first echo");
    puts("open");
    double start = now();
    size_t sent = 0;
    size_t answered = 0;
    for (size_t received = 0; answered < total;) {
        for (; sent < total && start + (double)sent / PER_SECOND <= now(); sent++)
            if (must(write(fd, message, sizeof message), "write") != sizeof message)
                errx(1, "short write");
        double due = start + (double)sent / PER_SECOND;
        received += await_bytes(fd, sent < total ? due : due + STALL_S);
        for (double time = now(); answered < received / sizeof message; answered++)
            samples_us[answered] = (float)((time - start - (double)answered / PER_SECOND) * 1e6);
        if (now() > start + (double)answered / PER_SECOND + STALL_S)
            errx(1, "nothing moved for %d s", STALL_S);
    }
    report_delays(samples_us + WARM_UP_MESSAGES, total - WARM_UP_MESSAGES, total - WARM_UP_MESSAGES,
                  load->seconds);
    free(samples_us);
}
