#include "process/origin_finder.h"

#include "base/clock.h"
#include "base/file.h"
#include "io/descriptors.h"
#include "io/kept_netlink.h"
#include "process/call_filter.h"
#include "process/child.h"
#include "process/confinement.h"

#include <linux/netlink.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

enum {
    LINK_FD = STDERR_FILENO + 1,
    PATIENCE_S = 1,
};

/* The first message. Its reply is a struct error, which is empty if all is well. */
struct terms {
    uint64_t capabilities;
    bool is_filtered;
};

/* Each later one. The pod's namespace comes with it, unless that is the daemon's own. */
struct question {
    uint32_t pod_number;
    uint8_t protocol;
    struct address client;
    struct address listener;
};

struct reply {
    int failure;
    struct origin origin;
};

static bool accept_terms(void)
{
    struct terms terms;
    struct error error = {""};
    bool is_confined = TEMP_FAILURE_RETRY(recv(LINK_FD, &terms, sizeof terms, 0)) == sizeof terms &&
                       socket_note_own_namespace(&error) &&
                       confinement_keep_only(terms.capabilities, &error) &&
                       (!terms.is_filtered || call_filter_start(FILTER_ORIGIN_FINDER, &error));
    malloc_trim(0);
    send(LINK_FD, &error, sizeof error, MSG_NOSIGNAL);
    return is_confined;
}

/* False once the keeper has gone. */
static bool answer_one(struct kept_netlink *netfilter)
{
    struct question question;
    struct descriptors passed = {0};
    struct msghdr packet = {.msg_iov = &(struct iovec){&question, sizeof question},
                            .msg_iovlen = 1};
    ssize_t length = descriptors_receive(LINK_FD, &packet, &passed);
    if (length != sizeof question) {
        descriptors_close(&passed);
        return length != 0;
    }
    struct place place = {question.pod_number, .namespace_fd = descriptors_take(&passed, 1)};
    descriptors_close(&passed);
    struct reply reply = {.failure = EMFILE};
    /* With the namespace lost on the way, it would ask in the daemon's own. */
    if (!(packet.msg_flags & MSG_CTRUNC)) {
        int fd = kept_netlink_fd(netfilter, &place, NETLINK_NETFILTER);
        reply.failure = fd < 0 ? errno
                               : conntrack_find_origin(fd, question.protocol, &question.client,
                                                       &question.listener, &reply.origin);
    }
    file_close(place.namespace_fd);
    while (send(LINK_FD, &reply, sizeof reply, MSG_NOSIGNAL) < 0 && errno != EPIPE)
        poll(NULL, 0, 1); /* the keeper counts on a reply to each question */
    return true;
}

static _Noreturn void serve(int fd)
{
    child_close_the_rest(fd, LINK_FD);
    struct kept_netlink netfilter = {0};
    for (bool goes_on = accept_terms(); goes_on;) {
        int wait_ms = kept_netlink_tidy(&netfilter, clock_monotonic_ms());
        if (poll(&(struct pollfd){LINK_FD, POLLIN, 0}, 1, wait_ms) > 0)
            goes_on = answer_one(&netfilter);
    }
    _exit(EXIT_SUCCESS);
}

/* The rest is the keeper's side. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int link_fd = -1;
static bool is_reply_overdue;

bool origin_finder_start(struct error *error)
{
    pid_t child = child_fork("hboned-origins", 0, &link_fd, error);
    if (child == 0)
        serve(link_fd);
    return child > 0;
}

bool origin_finder_confine(bool is_filtered, struct error *error)
{
    uint64_t needed = CAPABILITY(CAP_NET_ADMIN) | CAPABILITY(CAP_SYS_ADMIN);
    struct terms terms = {confinement_capabilities() & needed, is_filtered};
    struct timeval patience = {.tv_sec = PATIENCE_S};
    if (send(link_fd, &terms, sizeof terms, MSG_NOSIGNAL) < 0 ||
        TEMP_FAILURE_RETRY(recv(link_fd, error, sizeof *error, 0)) != sizeof *error ||
        setsockopt(link_fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) != 0)
        return error_set(error, "cannot start hboned-origins: it has ended");
    return !error->text[0];
}

/* A child that is stopped costs one wait: until it replies, further questions fail at once. */
static int exchange(struct question *question, const int *namespace_fd, struct reply *reply)
{
    if (is_reply_overdue && recv(link_fd, reply, sizeof *reply, MSG_DONTWAIT) < 0)
        return ETIMEDOUT;
    is_reply_overdue = false;
    struct msghdr packet = {.msg_iov = &(struct iovec){question, sizeof *question},
                            .msg_iovlen = 1};
    if (descriptors_send(link_fd, packet, namespace_fd, *namespace_fd >= 0) < 0)
        return errno;
    ssize_t length = TEMP_FAILURE_RETRY(recv(link_fd, reply, sizeof *reply, 0));
    is_reply_overdue = length < 0;
    return length == sizeof *reply ? reply->failure : length < 0 ? ETIMEDOUT : EPIPE;
}

int origin_finder_ask(const struct place *place, uint8_t protocol, const struct address *client,
                      const struct address *listener, struct origin *out)
{
    struct reply reply = {0};
    pthread_mutex_lock(&lock);
    int failure = exchange(&(struct question){place->number, protocol, *client, *listener},
                           &place->namespace_fd, &reply);
    pthread_mutex_unlock(&lock);
    *out = reply.origin;
    return failure;
}
