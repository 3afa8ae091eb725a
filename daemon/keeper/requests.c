#include "keeper/requests.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"
#include "keeper/answers.h"

#include <poll.h>
#include <unistd.h>

enum {
    FAILURE_PAUSE_MS = 1
};

static struct request_thread {
    pthread_mutex_t lock;
    pthread_cond_t connected;
    int fd;      /* that it serves, or -1 */
    int next_fd; /* or -1 */
} * threads;
static unsigned thread_count;

static void send_answer(int fd, struct answer *answer)
{
    struct iovec parts[] = {{&answer->failure, sizeof answer->failure},
                            {answer->result, answer->length}};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = ARRAY_LENGTH(parts)};
    /* The asker waits, so if the kernel will not pass the answer, it is told that. */
    if (descriptors_send(fd, packet, answer->fds, answer->fd_count) < 0) {
        answer->failure = errno;
        packet.msg_iovlen = 1;
        descriptors_send(fd, packet, NULL, 0);
    }
    for (size_t i = 0; i < answer->fd_count; i++)
        close(answer->fds[i]);
}

/* Until the carrier hangs up, or is hung up on. */
static void serve(int fd)
{
    struct answerer answerer = {0};
    for (;;) {
        /* Only the pages that a request fills take memory. The spare byte shows one too long. */
        uint8_t bytes[sizeof(struct request) + REQUEST_MOST_TAIL + 1];
        struct msghdr packet = {.msg_iov = &(struct iovec){bytes, sizeof bytes}, .msg_iovlen = 1};
        struct descriptors passed = {0};
        int wait_ms = kept_netlink_tidy(&answerer.diagnostics, clock_monotonic_ms());
        if (wait_ms >= 0 && poll(&(struct pollfd){fd, POLLIN, 0}, 1, wait_ms) == 0)
            continue;
        ssize_t length = descriptors_receive(fd, &packet, &passed);
        int passed_fd = descriptors_take(&passed, 1);
        descriptors_close(&passed);
        struct answer answer;
        if (length > 0)
            answer_request(&answerer, bytes, (size_t)length, passed_fd, &answer);
        file_close(passed_fd);
        if (length == 0)
            break;
        if (length > 0)
            send_answer(fd, &answer);
        else
            poll(NULL, 0, FAILURE_PAUSE_MS);
    }
    kept_netlink_tidy(&answerer.diagnostics, INT64_MAX);
}

static void run(void *argument)
{
    struct request_thread *thread = argument;
    for (;;) {
        pthread_mutex_lock(&thread->lock);
        file_close(thread->fd);
        thread->fd = -1;
        while (thread->next_fd < 0)
            pthread_cond_wait(&thread->connected, &thread->lock);
        int fd = thread->fd = thread->next_fd;
        thread->next_fd = -1;
        pthread_mutex_unlock(&thread->lock);
        serve(fd);
    }
}

bool request_threads_start(unsigned count, struct error *error)
{
    if (!(threads = calloc(count, sizeof *threads)))
        return error_set(error, "out of memory");
    for (; thread_count < count; thread_count++) {
        struct request_thread *thread = &threads[thread_count];
        *thread =
            (struct request_thread){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, -1, -1};
        char name[16];
        snprintf(name, sizeof name, "requests-%u", (uint16_t)thread_count);
        if (!thread_start(name, run, thread, NULL, error))
            return false;
    }
    return true;
}

bool request_threads_connect(struct descriptors *out, struct error *error)
{
    for (unsigned i = 0; i < thread_count; i++) {
        struct request_thread *thread = &threads[i];
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
            return error_set(error, "cannot start the carrier: %s", strerror(errno));
        if (descriptors_add(out, ends[1]) == 0)
            close(ends[1]); /* the list has failed, which stops the start */
        pthread_mutex_lock(&thread->lock);
        /* The last carrier may have passed its end on before it died. */
        if (thread->fd >= 0)
            shutdown(thread->fd, SHUT_RDWR);
        file_close(thread->next_fd);
        thread->next_fd = ends[0];
        pthread_cond_signal(&thread->connected);
        pthread_mutex_unlock(&thread->lock);
    }
    return true;
}
