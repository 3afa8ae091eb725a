#include "capture/watch.h"
#include "base/file.h"

#include <sys/socket.h>

/* The kernel's headers give way to libc's only if those come first. */
#include <linux/netfilter/nfnetlink.h>
#include <linux/netlink.h>

enum {
    MOST_READS = 1024 /* so that a busy firewall cannot hold up the caller */
};

int capture_watch_open(struct error *error)
{
    struct sockaddr_nl name = {.nl_family = AF_NETLINK, .nl_groups = 1U << (NFNLGRP_NFTABLES - 1)};
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_NETFILTER);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&name, sizeof name) == 0)
        return fd;
    error_set(error, "cannot watch the rules: %s%s", strerror(errno),
              errno == EPERM ? ". Run as root, or grant the NET_ADMIN capability" : "");
    file_close(fd);
    return -1;
}

/* Every message names its table. A false alarm costs only a look. */
bool capture_watch_read(int fd, bool any_table)
{
    static const char table[] = "hboned";
    char messages[32 * KIB];
    bool concerns_us = false;
    for (int i = 0; i < MOST_READS; i++) {
        ssize_t length = recv(fd, messages, sizeof messages, 0);
        if (length < 0 && errno != ENOBUFS)
            break;
        concerns_us |=
            length < 0 || any_table || memmem(messages, (size_t)length, table, sizeof table);
    }
    return concerns_us;
}
