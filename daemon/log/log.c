/* The queue of lines and the thread that writes it. Callers fill one of two batches while the
 * writer sends the other, so the lock is never held across a write. */
#include "log/log.h"

#include "base/thread.h"
#include "log/log_line.h"

#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    BATCH_SIZE = 2 * MIB,
    BATCH_KEPT = 64 * KIB, /* pages past this go back to the kernel when the log falls idle */
    GATHER_MS = 10,        /* how long the first line of a batch waits for others */
    STOP_WAIT_MS = 1000,
    RATION_PERIOD_MS = 1000,
    RATION_LINES = 20,
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t wanted;  /* the writer waits on this */
    pthread_cond_t emptied; /* log_stop waits on this */
    char *filling;
    size_t length;
    bool idle; /* everything is written, and the writer sleeps until woken */
    bool stopping;
    _Atomic uint64_t dropped;

    /* Set before other threads begin. */
    char *batches;
    bool json;
    bool is_stream; /* a pipe or a socket, where a long write may be mixed with another process's */
} queue = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .wanted = PTHREAD_COND_INITIALIZER,
    .emptied = PTHREAD_COND_INITIALIZER,
};

/* As many whole lines as a pipe takes in one piece. */
static size_t next_write(const char *bytes, size_t length)
{
    if (!queue.is_stream || length <= PIPE_BUF)
        return length;
    const char *last = memrchr(bytes, '\n', PIPE_BUF) ?: memchr(bytes, '\n', length);
    return last ? (size_t)(last + 1 - bytes) : length;
}

static void write_lines(const char *bytes, size_t length)
{
    const char *end = bytes + length;
    while (bytes < end) {
        ssize_t count = write(STDOUT_FILENO, bytes, next_write(bytes, (size_t)(end - bytes)));
        if (count >= 0)
            bytes += count;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            break;
    }
    for (; bytes < end; bytes++)
        if (*bytes == '\n')
            queue.dropped++;
}

static struct timespec deadline_in(int64_t delay_ms)
{
    int64_t at_us = clock_monotonic_us() + delay_ms * 1000;
    return (struct timespec){.tv_sec = at_us / 1000000, .tv_nsec = at_us % 1000000 * 1000};
}

/* Waits for lines, and swaps the batches. `touched` is the most that either has held. */
static size_t take_batch(char **batch, size_t *touched)
{
    pthread_mutex_lock(&queue.lock);
    if (queue.length == 0 && *touched > BATCH_KEPT) {
        madvise(queue.batches, (size_t)2 * BATCH_SIZE, MADV_DONTNEED);
        *touched = 0;
    }
    while (queue.length == 0) {
        queue.idle = true;
        pthread_cond_broadcast(&queue.emptied);
        pthread_cond_wait(&queue.wanted, &queue.lock);
    }
    if (!queue.stopping && queue.length < BATCH_SIZE / 4) {
        struct timespec deadline = deadline_in(GATHER_MS);
        pthread_cond_clockwait(&queue.wanted, &queue.lock, CLOCK_MONOTONIC, &deadline);
    }
    size_t length = queue.length;
    *batch = queue.filling;
    *touched = MAX(*touched, length);
    queue.filling = *batch == queue.batches ? queue.batches + BATCH_SIZE : queue.batches;
    queue.length = 0;
    pthread_mutex_unlock(&queue.lock);
    return length;
}

static size_t format(char out[LOG_LINE_SIZE], enum log_level level, enum log_target target,
                     const char *message, const struct log_field *fields, size_t count)
{
    struct log_entry entry = {level, target, clock_read_us(CLOCK_REALTIME), message, fields, count};
    return log_line_format(out, &entry, queue.json);
}

static void run_writer(void *argument UNUSED)
{
    uint64_t reported = 0;
    size_t touched = 0;
    for (;;) {
        char *batch;
        size_t length = take_batch(&batch, &touched);
        write_lines(batch, length);

        /* This goes round the queue, which may be full, and round the filter. */
        uint64_t dropped = queue.dropped;
        if (dropped > reported) {
            char line[LOG_LINE_SIZE];
            write_lines(line, format(line, LOG_WARN, LOG_APP, "log lines dropped",
                                     &LOG_NUMBER("count", dropped - reported), 1));
            reported = dropped;
        }
    }
}

static void enqueue(const char *line, size_t length)
{
    bool wake = false;
    pthread_mutex_lock(&queue.lock);
    if (length <= BATCH_SIZE - queue.length) {
        /* Waking the writer costs a system call, so a busy log does it once for many lines. */
        wake = queue.idle ||
               (queue.length < BATCH_SIZE / 4 && queue.length + length >= BATCH_SIZE / 4);
        memcpy(queue.filling + queue.length, line, length);
        queue.length += length;
        queue.idle = false;
    } else {
        queue.dropped++;
    }
    pthread_mutex_unlock(&queue.lock);
    if (wake)
        pthread_cond_signal(&queue.wanted);
}

void log_write(enum log_level level, enum log_target target, const char *message,
               const struct log_field *fields, size_t count)
{
    int saved_errno = errno;
    char line[LOG_LINE_SIZE];
    size_t length = format(line, level, target, message, fields, count);
    if (queue.batches)
        enqueue(line, length);
    else
        write_lines(line, length);
    errno = saved_errno;
}

void log_printf(enum log_level level, enum log_target target, const char *format, ...)
{
    char message[LOG_MOST_VALUE + 2]; /* a longer one is then shown as cut */
    FORMAT_INTO(message, format);
    log_write(level, target, message, NULL, 0);
}

bool log_ration_allows(struct log_ration *ration, enum log_target target, int64_t now_ms)
{
    if (now_ms - ration->period_start_ms >= RATION_PERIOD_MS) {
        if (ration->suppressed > 0)
            LOG_FIELDS(LOG_WARN, target, "similar lines suppressed",
                       LOG_NUMBER("count", ration->suppressed));
        *ration = (struct log_ration){.period_start_ms = now_ms};
    }
    if (ration->used == RATION_LINES) {
        ration->suppressed++;
        return false;
    }
    ration->used++;
    return true;
}

bool log_start(const char *filter, bool json, struct error *error)
{
    if (!log_replace_filter(filter, error))
        return false;
    size_t size = (size_t)2 * BATCH_SIZE;
    char *batches = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (batches == MAP_FAILED)
        return error_set(error, "cannot make the log's queue: %s", strerror(errno));
    madvise(batches, size, MADV_NOHUGEPAGE); /* or one line would cost 2 MiB */
    queue.json = json;
    queue.is_stream = lseek(STDOUT_FILENO, 0, SEEK_CUR) < 0;
    queue.batches = queue.filling = batches;
    if (thread_start("log", run_writer, NULL, NULL, error))
        return true;
    queue.batches = NULL;
    munmap(batches, size);
    return false;
}

void log_stop(void)
{
    if (!queue.batches)
        return;
    struct timespec deadline = deadline_in(STOP_WAIT_MS);
    pthread_mutex_lock(&queue.lock);
    queue.stopping = true;
    pthread_cond_signal(&queue.wanted);
    int cause = 0;
    while (!queue.idle && cause == 0)
        cause = pthread_cond_clockwait(&queue.emptied, &queue.lock, CLOCK_MONOTONIC, &deadline);
    pthread_mutex_unlock(&queue.lock);
}

uint64_t log_dropped_lines(void)
{
    return queue.dropped;
}
