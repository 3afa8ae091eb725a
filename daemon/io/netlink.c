#include "io/netlink.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

struct nlmsghdr *netlink_begin(union netlink_request *room, uint16_t type, uint16_t flags,
                               const void *body, size_t size)
{
    *room = (union netlink_request){.bytes = {0}};
    struct nlmsghdr *request = mnl_nlmsg_put_header(room);
    request->nlmsg_type = type;
    request->nlmsg_flags = NLM_F_REQUEST | flags;
    memcpy(mnl_nlmsg_put_extra_header(request, size), body, size);
    return request;
}

int netlink_ask_on(int fd, const struct nlmsghdr *request, netlink_reader *on_reply, void *context)
{
    if (send(fd, request, request->nlmsg_len, 0) < 0)
        return errno;
    /* Not mnl_cb_run, which fails a dump that a change of the firewall has crossed. */
    do {
        _Alignas(struct nlmsghdr) char replies[32 * 1024];
        int length = (int)recv(fd, replies, sizeof replies, 0);
        if (length < 0)
            return errno;
        for (const struct nlmsghdr *reply = (const void *)replies; mnl_nlmsg_ok(reply, length);
             reply = mnl_nlmsg_next(reply, &length)) {
            if (reply->nlmsg_type == NLMSG_DONE || reply->nlmsg_type == NLMSG_ERROR)
                return -*(const int *)mnl_nlmsg_get_payload(reply);
            if (on_reply)
                on_reply(reply, context);
        }
    } while (request->nlmsg_flags & (NLM_F_DUMP | NLM_F_ACK));
    return 0;
}

int netlink_ask(int protocol, const struct nlmsghdr *request, netlink_reader *on_reply,
                void *context)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
    if (fd < 0)
        return errno;
    int cause = netlink_ask_on(fd, request, on_reply, context);
    close(fd);
    return cause;
}

static const struct nlattr *find(const void *start, const void *end, uint16_t type)
{
    for (const struct nlattr *at = start;
         mnl_attr_ok(at, (int)((const char *)end - (const char *)at)); at = mnl_attr_next(at))
        if (mnl_attr_get_type(at) == type)
            return at;
    return NULL;
}

const struct nlattr *netlink_find(const struct nlmsghdr *reply, size_t size, uint16_t type)
{
    return find(mnl_nlmsg_get_payload_offset(reply, size), mnl_nlmsg_get_payload_tail(reply), type);
}

const struct nlattr *netlink_find_in(const struct nlattr *nest, uint16_t type)
{
    return nest ? find(mnl_attr_get_payload(nest), mnl_attr_next(nest), type) : NULL;
}
