#include "io/descriptors.h"
#include "base/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

uint32_t descriptors_add(struct descriptors *list, int fd)
{
    if (fd < 0 || !buffer_append(&list->fds, &fd, sizeof fd))
        return 0;
    return (uint32_t)descriptors_count(list);
}

size_t descriptors_count(const struct descriptors *list)
{
    return list->fds.length / sizeof(int);
}

int descriptors_take(struct descriptors *list, uint32_t number)
{
    if (number == 0 || number > descriptors_count(list))
        return -1;
    int *slot = (int *)list->fds.data + number - 1;
    int fd = *slot;
    *slot = -1;
    return fd;
}

void descriptors_forget(struct descriptors *list)
{
    buffer_free(&list->fds);
}

void descriptors_close(struct descriptors *list)
{
    for (uint32_t number = 1; number <= descriptors_count(list); number++)
        file_close(descriptors_take(list, number));
    descriptors_forget(list);
}

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(DESCRIPTORS_PER_PACKET * sizeof(int))];
};

ssize_t descriptors_send(int socket, struct msghdr packet, const int *fds, size_t count)
{
    assert(count <= DESCRIPTORS_PER_PACKET);
    union rights rights = {.bytes = {0}};
    if (count > 0) {
        rights.header = (struct cmsghdr){CMSG_LEN(count * sizeof *fds), SOL_SOCKET, SCM_RIGHTS};
        memcpy(rights.bytes + CMSG_LEN(0), fds, count * sizeof *fds);
        packet.msg_control = &rights;
        packet.msg_controllen = CMSG_SPACE(count * sizeof *fds);
    }
    return sendmsg(socket, &packet, MSG_NOSIGNAL);
}

ssize_t descriptors_receive(int socket, struct msghdr *packet, struct descriptors *list)
{
    union rights rights;
    struct msghdr whole = {.msg_iov = packet->msg_iov,
                           .msg_iovlen = packet->msg_iovlen,
                           .msg_control = &rights,
                           .msg_controllen = sizeof rights};
    ssize_t length = recvmsg(socket, &whole, MSG_CMSG_CLOEXEC);
    bool has_rights = length >= 0 && CMSG_FIRSTHDR(&whole) && rights.header.cmsg_type == SCM_RIGHTS;
    for (size_t at = CMSG_LEN(0); has_rights && at < rights.header.cmsg_len; at += sizeof(int)) {
        int fd = -1;
        memcpy(&fd, rights.bytes + at, sizeof fd);
        if (descriptors_add(list, fd) == 0)
            close(fd);
    }
    packet->msg_flags = whole.msg_flags | (list->fds.failed ? MSG_CTRUNC : 0);
    return length;
}

void descriptors_grow_table(enum table_size size)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    int highest = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)MIN(limit.rlim_cur, size) - 1);
    file_close(highest);
}
