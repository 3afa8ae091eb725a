#include "handover/link.h"

#include "base/settings.h"
#include "io/socket.h"
#include "tls/revocation.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    SHORTAGE_MOST_TRIES = 100,
    SHORTAGE_PAUSE_US = 5000,
    PACKET_MOST_BYTES = 64 * 1024,
    PACKET_MOST_DESCRIPTORS = 250,
    MESSAGE_MOST_BYTES = 1024 * 1024 * 1024,
    MESSAGE_MOST_DESCRIPTORS = 128 * 1024,
    BACKLOG = 4,
};

union rights {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(PACKET_MOST_DESCRIPTORS * sizeof(int))];
};

static int fail(int fd, struct error *error, const char *action, const char *path)
{
    int cause = errno;
    error_set(error, "cannot %s %s: %s", action, path, strerror(cause));
    if (fd >= 0)
        close(fd);
    errno = cause;
    return -1;
}

static int open_for(const char *path, const char *suffix, struct sockaddr_un *name)
{
    name->sun_family = AF_UNIX;
    if (snprintf(name->sun_path, sizeof name->sun_path, "%s%s", path, suffix) <
        (int)sizeof name->sun_path)
        return socket_open(&PLACE_OWN, AF_UNIX, SOCK_SEQPACKET);
    errno = ENAMETOOLONG;
    return -1;
}

int link_listen(const char *path, struct error *error)
{
    /* Made aside and then renamed, so that the path never lacks a listener or its mode. */
    struct sockaddr_un name = {0};
    int fd = open_for(path, "~", &name);
    if (fd >= 0)
        unlink(name.sun_path);
    if (fd < 0 || bind(fd, (struct sockaddr *)&name, sizeof name) != 0 ||
        chmod(name.sun_path, S_IRUSR | S_IWUSR) != 0 || listen(fd, BACKLOG) != 0 ||
        rename(name.sun_path, path) != 0)
        return fail(fd, error, "listen on", path);
    return fd;
}

static int check_user(int fd, pid_t *pid, struct error *error)
{
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t length = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid()) {
        *pid = peer.pid;
        return fd;
    }
    error_set(error, "the other end of the hand-over socket is user %u, not %u", peer.uid,
              geteuid());
    close(fd);
    errno = EACCES;
    return -1;
}

int link_accept(int listener, pid_t *peer, struct error *error)
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    return fd < 0 ? fail(fd, error, "accept", "a successor") : check_user(fd, peer, error);
}

int link_connect(const char *path, struct error *error)
{
    struct sockaddr_un name = {0};
    pid_t peer = 0;
    int fd = open_for(path, "", &name);
    if (fd < 0 || connect(fd, (struct sockaddr *)&name, sizeof name) != 0)
        return fail(fd, error, "connect to", path);
    return check_user(fd, &peer, error);
}

bool link_found_nobody(void)
{
    return errno == ENOENT || errno == ECONNREFUSED;
}

/* Waits if the last call would have blocked, or found the kernel short of memory. False if it
 * failed otherwise, or the wait ran out. `tries` counts from 0. */
static bool may_retry(int link, short events, int tries, struct error *error)
{
    if ((errno == ENOMEM || errno == ENOBUFS) && tries < SHORTAGE_MOST_TRIES) {
        usleep(SHORTAGE_PAUSE_US);
        return true;
    }
    if (errno != EAGAIN && errno != EINTR)
        return error_set(error, "%s", strerror(errno));
    return poll(&(struct pollfd){link, events, 0}, 1, LINK_PATIENCE_MS) != 0 ||
           error_set(error, "the other process did not answer in %d ms", LINK_PATIENCE_MS);
}

static bool send_packet(int link, struct iovec vectors[2], const int *fds, size_t fd_count,
                        struct error *error)
{
    union rights rights = {0};
    struct msghdr packet = {.msg_iov = vectors, .msg_iovlen = 2};
    if (fd_count > 0) {
        packet.msg_control = rights.bytes;
        packet.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        rights.aligned = (struct cmsghdr){.cmsg_len = CMSG_LEN(fd_count * sizeof(int)),
                                          .cmsg_level = SOL_SOCKET,
                                          .cmsg_type = SCM_RIGHTS};
        memcpy(rights.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
    }
    for (int tries = 0; sendmsg(link, &packet, MSG_NOSIGNAL) < 0; tries++)
        if (!may_retry(link, POLLOUT, tries, error))
            return false;
    return true;
}

bool link_send(int link, const HandoverMessage *message, const struct descriptors *descriptors,
               struct error *error)
{
    struct arena arena = {0};
    ProtobufCBinaryData bytes = arena_pack(&arena, &message->base);
    size_t fd_count = descriptors ? descriptors_count(descriptors) : 0;
    const int *fds = fd_count ? (const int *)descriptors->fds.data : NULL;
    uint32_t sizes[] = {htobe32((uint32_t)bytes.len), htobe32((uint32_t)fd_count)};
    struct iovec prefix = {sizes, sizeof sizes};
    bool sent = (bytes.len > 0 && bytes.len <= MESSAGE_MOST_BYTES) ||
                error_set(error, "the state is too large, or memory ran out");
    for (size_t bytes_done = 0, fds_done = 0;
         sent && (bytes_done < bytes.len || fds_done < fd_count);) {
        size_t length = MIN(bytes.len - bytes_done, PACKET_MOST_BYTES);
        size_t count = MIN(fd_count - fds_done, PACKET_MOST_DESCRIPTORS);
        sent = send_packet(link, (struct iovec[]){prefix, {bytes.data + bytes_done, length}},
                           count ? fds + fds_done : NULL, count, error);
        prefix = (struct iovec){"", 1};
        bytes_done += length;
        fds_done += count;
    }
    arena_free(&arena);
    return sent;
}

/* Returns the packet's length without its prefix, or -1. */
static ssize_t receive_packet(int link, struct iovec vectors[2], struct descriptors *descriptors,
                              struct error *error)
{
    union rights rights;
    struct msghdr packet = {.msg_iov = vectors,
                            .msg_iovlen = 2,
                            .msg_control = rights.bytes,
                            .msg_controllen = sizeof rights.bytes};
    ssize_t length = 0;
    for (int tries = 0; (length = recvmsg(link, &packet, MSG_CMSG_CLOEXEC)) < 0; tries++)
        if (!may_retry(link, POLLIN, tries, error))
            return -1;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&packet);
    for (size_t i = 0; header && header->cmsg_type == SCM_RIGHTS &&
                       CMSG_LEN((i + 1) * sizeof(int)) <= header->cmsg_len;
         i++) {
        int fd = -1;
        memcpy(&fd, rights.bytes + CMSG_LEN(i * sizeof fd), sizeof fd);
        if (descriptors_add(descriptors, fd) == 0)
            close(fd);
    }
    if (length == 0)
        error_set(error, "the other process hung up");
    else if (packet.msg_flags & MSG_CTRUNC || descriptors->fds.failed)
        error_set(error, "there is no room for more descriptors");
    else if (packet.msg_flags & MSG_TRUNC || (size_t)length < vectors[0].iov_len)
        error_set(error, "a packet has the wrong size");
    else
        return length - (ssize_t)vectors[0].iov_len;
    return -1;
}

bool link_receive(int link, struct received *out, struct error *error)
{
    *out = (struct received){0};
    uint32_t sizes[2] = {0};
    for (int tries = 0; recv(link, sizes, sizeof sizes, MSG_PEEK) < 0; tries++)
        if (!may_retry(link, POLLIN, tries, error))
            return false;
    size_t length = be32toh(sizes[0]);
    size_t fd_count = be32toh(sizes[1]);
    if (length > MESSAGE_MOST_BYTES || fd_count > MESSAGE_MOST_DESCRIPTORS)
        return error_set(error, "a message is above the size limit");
    uint8_t *bytes = arena_allocate(&out->arena, length, 1);
    if (!bytes)
        return error_set(error, "out of memory");
    struct iovec prefix = {sizes, sizeof sizes};
    size_t done = 0;
    do {
        size_t fds_before = descriptors_count(&out->descriptors);
        ssize_t part = receive_packet(link, (struct iovec[]){prefix, {bytes + done, length - done}},
                                      &out->descriptors, error);
        if (part < 0)
            return done > 0 ? error_prefix(error, "a message is truncated") : false;
        if (part == 0 && descriptors_count(&out->descriptors) == fds_before)
            return error_set(error, "a packet is empty");
        prefix.iov_len = 1;
        done += (size_t)part;
    } while (done < length || descriptors_count(&out->descriptors) < fd_count);
    out->message = arena_unpack(&out->arena, &handover_message__descriptor,
                                (ProtobufCBinaryData){length, bytes});
    return out->message || error_set(error, "a message cannot be decoded");
}

void link_release(struct received *received)
{
    descriptors_close(&received->descriptors);
    arena_free(&received->arena);
    received->message = NULL;
}

static uint64_t own_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/net", &status) == 0 ? status.st_ino : 0;
}

bool link_send_hello(int link, struct error *error)
{
    HandoverHello hello = HANDOVER_HELLO__INIT;
    hello.least_format = FORMAT_LEAST;
    hello.most_format = FORMAT_MOST;
    hello.version = HBONED_VERSION;
    hello.node_name = (char *)settings.node_name;
    hello.network_namespace = own_namespace();
    HandoverMessage message = MESSAGE_OF(HELLO);
    message.hello = &hello;
    struct arena arena = {0};
    bool sent = revocation_save(&arena, &hello.revocation_files, &hello.n_revocation_files)
                    ? link_send(link, &message, NULL, error)
                    : error_set(error, "out of memory");
    arena_free(&arena);
    return sent;
}

bool link_agree(const HandoverMessage *message, struct agreement *out, struct error *error)
{
    const HandoverHello *hello = message->hello;
    if (message->kind != HANDOVER_MESSAGE__KIND__HELLO || !hello)
        return error_set(error, "the other process did not begin with a greeting");
    if (strcmp(hello->node_name, settings.node_name) != 0)
        return error_set(error, "the other process serves node \"%s\", not \"%s\"",
                         hello->node_name, settings.node_name);
    out->format = MIN(hello->most_format, FORMAT_MOST);
    out->same_namespace =
        hello->network_namespace != 0 && hello->network_namespace == own_namespace();
    return out->format >= MAX(hello->least_format, FORMAT_LEAST) ||
           error_set(
               error, "release %s needs a state format from %u to %u, and this one has %d to %d",
               hello->version, hello->least_format, hello->most_format, FORMAT_LEAST, FORMAT_MOST);
}
