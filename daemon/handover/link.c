#include "handover/link.h"

#include <poll.h>
#include <unistd.h>

enum {
    PACKET_MOST_BYTES = 64 * 1024,
    MESSAGE_MOST_BYTES = 1024 * 1024 * 1024,
    MESSAGE_MOST_DESCRIPTORS = 128 * 1024,
};

/* The first cause wins. Returns false. */
static bool fail(struct link *link, const char *cause)
{
    if (!link->has_failed)
        error_set(&link->failure, "%s%s",
                  link->incoming.bytes_done > 0 ? "a message is truncated: " : "", cause);
    link->has_failed = true;
    return false;
}

/* After a system call that failed. The kernel's want of memory passes. Returns false. */
static bool check_errno(struct link *link)
{
    return errno != EAGAIN && errno != EINTR && errno != ENOMEM && errno != ENOBUFS &&
           fail(link, strerror(errno));
}

static void drop_first(struct link *link)
{
    struct letter *letter = STAILQ_FIRST(&link->outgoing);
    STAILQ_REMOVE_HEAD(&link->outgoing, queued);
    arena_free(&letter->arena);
}

/* These two return whether they moved a packet. */

static bool send_packet(struct link *link)
{
    struct letter *letter = STAILQ_FIRST(&link->outgoing);
    if (!letter || link->has_failed)
        return false;
    size_t total = descriptors_count(&letter->descriptors);
    size_t length = MIN(letter->bytes.len - letter->bytes_done, PACKET_MOST_BYTES);
    size_t count = MIN(letter->descriptors_left, DESCRIPTORS_PER_PACKET);
    uint32_t sizes[] = {htobe32((uint32_t)letter->bytes.len), htobe32((uint32_t)total)};
    struct iovec vectors[] = {letter->bytes_done == 0 ? (struct iovec){sizes, sizeof sizes}
                                                      : (struct iovec){"", 1},
                              {letter->bytes.data + letter->bytes_done, length}};
    const int *fds =
        count ? (const int *)letter->descriptors.fds.data + total - letter->descriptors_left : NULL;
    if (descriptors_send(link->socket.fd, (struct msghdr){.msg_iov = vectors, .msg_iovlen = 2}, fds,
                         count) < 0)
        return check_errno(link);
    letter->bytes_done += length;
    letter->descriptors_left -= count;
    if (letter->bytes_done == letter->bytes.len && letter->descriptors_left == 0)
        drop_first(link);
    return true;
}

static bool begin_letter(struct link *link)
{
    struct letter *letter = &link->incoming;
    uint32_t sizes[2] = {0};
    if (recv(link->socket.fd, sizes, sizeof sizes, MSG_PEEK) < 0)
        return check_errno(link);
    letter->bytes.len = be32toh(sizes[0]);
    letter->descriptors_left = be32toh(sizes[1]);
    if (letter->bytes.len > MESSAGE_MOST_BYTES ||
        letter->descriptors_left > MESSAGE_MOST_DESCRIPTORS)
        return fail(link, "a message is above the size limit");
    letter->bytes.data = arena_allocate(&letter->wire, letter->bytes.len, 1);
    return letter->bytes.data || fail(link, "out of memory");
}

static bool receive_packet(struct link *link)
{
    struct letter *letter = &link->incoming;
    if (letter->message || link->has_failed || (!letter->bytes.data && !begin_letter(link)))
        return false;
    size_t count_before = descriptors_count(&letter->descriptors);
    uint32_t sizes[2];
    size_t prefix = letter->bytes_done + count_before == 0 ? sizeof sizes : 1;
    struct iovec vectors[] = {
        {sizes, prefix},
        {letter->bytes.data + letter->bytes_done, letter->bytes.len - letter->bytes_done}};
    struct msghdr packet = {.msg_iov = vectors, .msg_iovlen = 2};
    ssize_t length = descriptors_receive(link->socket.fd, &packet, &letter->descriptors);
    size_t count = descriptors_count(&letter->descriptors) - count_before;
    if (length <= 0)
        return length < 0 ? check_errno(link) : fail(link, "the other process hung up");
    if (packet.msg_flags & MSG_CTRUNC)
        return fail(link, "there is no room for more descriptors");
    if (packet.msg_flags & MSG_TRUNC || (size_t)length < prefix)
        return fail(link, "a packet has the wrong size");
    if ((size_t)length == prefix && count == 0)
        return fail(link, "a packet is empty");
    letter->bytes_done += (size_t)length - prefix;
    letter->descriptors_left -= MIN(count, letter->descriptors_left);
    if (letter->bytes_done < letter->bytes.len || letter->descriptors_left > 0)
        return true;
    letter->bytes_done = 0;
    letter->message = arena_unpack(&letter->arena, &handover_message__descriptor, letter->bytes);
    arena_free(&letter->wire);
    return letter->message || fail(link, "a message cannot be decoded");
}

static void clear_incoming(struct link *link)
{
    descriptors_close(&link->incoming.descriptors);
    arena_free(&link->incoming.arena);
    arena_free(&link->incoming.wire);
    link->incoming = (struct letter){0};
}

static void watch(struct link *link, bool has_moved)
{
    bool is_sending = !STAILQ_EMPTY(&link->outgoing);
    worker_watch(&link->socket, EV_READ | (is_sending ? EV_WRITE : 0));
    if (!is_sending && !link->awaits_answer && !link->incoming.bytes.data) {
        ev_timer_stop(worker_loop(), &link->patience);
    } else if (has_moved || !ev_is_active(&link->patience)) {
        ev_now_update(worker_loop()); /* a long turn of ours is not the other's delay */
        worker_start_timer(&link->patience, link->patience_ms);
    }
}

/* Even when overdue it looks first: this process may be the one that was frozen. */
static void serve(struct link *link, bool is_overdue)
{
    bool has_moved = false;
    bool was_sending = !STAILQ_EMPTY(&link->outgoing);
    while (send_packet(link) || receive_packet(link))
        has_moved = true;
    if (is_overdue && !has_moved) {
        struct error cause;
        error_set(&cause, "the other process did not answer in %lld ms",
                  (long long)link->patience_ms);
        fail(link, cause.text);
    }
    if (link->incoming.message) {
        bool goes_on = link->on_message(link, &link->incoming);
        link->has_failed |= !goes_on;
        clear_incoming(link);
    }
    if (was_sending && !link->has_failed && link_is_flushed(link) && link->on_flushed)
        link->on_flushed(link);
    if (link->has_failed)
        link->on_lost(link);
    else
        watch(link, has_moved);
}

static void on_socket(ev_io *watcher, UNUSED int events)
{
    serve(CONTAINER_OF(watcher, struct link, socket), false);
}

static void on_patience(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    serve(CONTAINER_OF(timer, struct link, patience), true);
}

void link_wait(struct link *link)
{
    assert(ev_depth(worker_loop()) == 0);
    struct pollfd socket = {link->socket.fd,
                            STAILQ_EMPTY(&link->outgoing) ? POLLIN : POLLIN | POLLOUT, 0};
    serve(link, !link->has_failed && poll(&socket, 1, (int)link->patience_ms) == 0);
}

void link_send(struct link *link, const HandoverMessage *message,
               const struct descriptors *descriptors)
{
    struct letter made = {0};
    struct letter *letter = arena_allocate(&made.arena, 1, sizeof *letter);
    made.bytes = arena_pack(&made.arena, &message->base);
    if (descriptors) {
        made.descriptors_left = descriptors_count(descriptors);
        made.descriptors.fds.length = descriptors->fds.length;
        made.descriptors.fds.data =
            arena_copy(&made.arena, descriptors->fds.data, descriptors->fds.length).data;
    }
    if (made.arena.failed || made.bytes.len > MESSAGE_MOST_BYTES) {
        arena_free(&made.arena);
        link->has_dropped = true;
        fail(link, "the state is too large, or memory ran out");
    } else {
        *letter = made;
        STAILQ_INSERT_TAIL(&link->outgoing, letter, queued);
    }
    while (send_packet(link))
        continue;
    watch(link, false);
    if (link->has_failed)
        ev_feed_event(worker_loop(), &link->socket, EV_READ);
}

void link_break(struct link *link, const char *cause)
{
    fail(link, cause);
    ev_feed_event(worker_loop(), &link->socket, EV_READ);
}

bool link_is_flushed(const struct link *link)
{
    return STAILQ_EMPTY(&link->outgoing) && !link->has_dropped;
}

void link_open(struct link *link, int fd)
{
    STAILQ_INIT(&link->outgoing);
    worker_start_io(&link->socket, on_socket, fd, 0);
    ev_init(&link->patience, on_patience);
    watch(link, false);
}

void link_close(struct link *link)
{
    ev_io_stop(worker_loop(), &link->socket);
    ev_timer_stop(worker_loop(), &link->patience);
    close(link->socket.fd);
    clear_incoming(link);
    while (!STAILQ_EMPTY(&link->outgoing))
        drop_first(link);
}
