/* Questions to the kernel, made and read with libmnl. */
#pragma once

#include <libmnl/libmnl.h>

/* Room for any request of ours. */
union netlink_request {
    struct nlmsghdr header;
    char bytes[256];
};

typedef void netlink_reader(const struct nlmsghdr *reply, void *context);

/* Begins a request whose own header is the `size` bytes at `body`. */
struct nlmsghdr *netlink_begin(union netlink_request *room, uint16_t type, uint16_t flags,
                               const void *body, size_t size);
/* Both give `on_reply`, which may be NULL, each answer. They return 0 or an errno value. The kernel
 * answers inside the send, so neither waits. netlink_ask makes a socket in this thread's namespace.
 */
int netlink_ask_on(int fd, const struct nlmsghdr *request, netlink_reader *on_reply, void *context);
int netlink_ask(int protocol, const struct nlmsghdr *request, netlink_reader *on_reply,
                void *context);

/* The first attribute of `type` after the reply's own header of `size` bytes, or NULL. */
const struct nlattr *netlink_find(const struct nlmsghdr *reply, size_t size, uint16_t type);
/* The same within `nest`, which may be NULL. */
const struct nlattr *netlink_find_in(const struct nlattr *nest, uint16_t type);
