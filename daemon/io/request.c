#include "io/request.h"

#include "io/worker.h"

enum {
    MOST_READS = 8 /* of one reply, when the call is interrupted or the kernel lacks memory */
};

static int sockets[1 + WORKERS_MOST];
static bool are_open;
static _Thread_local bool is_reply_overdue;
/* The request that was sent ahead, and whose reply has not been read. */
static _Thread_local struct {
    request_receiver *receive;
    void *context;
} ahead;

bool requests_open(struct descriptors *list, int64_t patience_ms)
{
    struct timeval patience = {patience_ms / 1000, patience_ms % 1000 * 1000};
    are_open = true;
    for (unsigned i = 0; are_open && i <= workers_count(); i++) {
        sockets[i] = descriptors_take(list, 1 + i);
        are_open = setsockopt(sockets[i], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0;
    }
    return are_open;
}

bool requests_are_open(void)
{
    return are_open;
}

static ssize_t read_reply(int fd, const struct request_call *call)
{
    int failure = 0;
    struct descriptors unwanted = {0};
    struct iovec parts[] = {{&failure, sizeof failure}, call->result};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = ARRAY_LENGTH(parts)};
    ssize_t length = -1;
    errno = EINTR;
    for (int i = 0; i < MOST_READS && length < 0 && errno != EAGAIN; i++)
        length = descriptors_receive(fd, &packet, call->descriptors ?: &unwanted);
    descriptors_close(&unwanted);
    is_reply_overdue = length < 0;
    if (length < (ssize_t)sizeof failure)
        failure = length < 0 ? ETIMEDOUT : EPIPE;
    errno = failure;
    return failure ? -1 : length - (ssize_t)sizeof failure;
}

static int own_socket(void)
{
    assert(are_open);
    return sockets[worker_is_control() ? 0 : 1 + worker_index(worker_self())];
}

static bool send_request(const struct request_call *call)
{
    request_collect();
    int fd = own_socket();
    if (is_reply_overdue && recv(fd, &(char){0}, 1, MSG_DONTWAIT) < 0) {
        errno = ETIMEDOUT;
        return false;
    }
    is_reply_overdue = false;
    struct iovec parts[] = {{(void *)&call->request, sizeof call->request}, call->tail};
    return descriptors_send(fd,
                            (struct msghdr){.msg_iov = parts, .msg_iovlen = ARRAY_LENGTH(parts)},
                            call->passed_fd, call->passed_fd ? 1 : 0) >= 0;
}

ssize_t request_make(const struct request_call *call)
{
    return send_request(call) ? read_reply(own_socket(), call) : -1;
}

bool request_ahead(struct request request, request_receiver *receive, void *context)
{
    if (!send_request(&(struct request_call){.request = request}))
        return false;
    ahead.receive = receive;
    ahead.context = context;
    return true;
}

void request_collect(void)
{
    request_receiver *receive = ahead.receive;
    if (!receive)
        return;
    ahead.receive = NULL;
    struct descriptors passed = {0};
    int failure =
        read_reply(own_socket(), &(struct request_call){.descriptors = &passed}) < 0 ? errno : 0;
    receive(ahead.context, failure, &passed);
    descriptors_close(&passed);
}

bool request_tell(enum request_kind kind)
{
    return request_make(&(struct request_call){.request.kind = kind}) >= 0;
}
