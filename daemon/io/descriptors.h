/* Descriptors that travel with a message, which names each by its number here: 1 for the first,
 * and 0 for none. Zeroed, the list is empty. */
#pragma once

#include "base/buffer.h"

#include <sys/socket.h>

enum {
    DESCRIPTORS_PER_PACKET = 250 /* just under the kernel's limit */
};

struct descriptors {
    struct buffer fds; /* of int */
};

/* A list to send, which borrows the array and is not to be freed. */
static inline struct descriptors descriptors_of(const int *fds, size_t count)
{
    return (struct descriptors){{.data = (uint8_t *)fds, .length = count * sizeof *fds}};
}

/* The list does not own `fd`. Returns its number; 0 for -1, or if fds.failed. */
uint32_t descriptors_add(struct descriptors *list, int fd);
size_t descriptors_count(const struct descriptors *list);
/* Moves a descriptor out of the list. -1 if there is no such number, or it has been taken. */
int descriptors_take(struct descriptors *list, uint32_t number);
/* Frees a list whose descriptors are others'. */
void descriptors_forget(struct descriptors *list);
/* Frees a received list, and closes those that were not taken. */
void descriptors_close(struct descriptors *list);

/* As sendmsg(2) on a Unix socket, with up to DESCRIPTORS_PER_PACKET of them. */
ssize_t descriptors_send(int socket, struct msghdr packet, const int *fds, size_t count);
/* As recvmsg(2). Descriptors go to `list`; MSG_CTRUNC in the packet's flags tells of lost ones. */
ssize_t descriptors_receive(int socket, struct msghdr *packet, struct descriptors *list);

/* The kernel takes 8 bytes for each entry. */
enum table_size {
    TABLE_AT_START = 16384,
    TABLE_FOR_HANDOVER = 65536,
};

/* Once a process has threads, each doubling of its table of descriptors stalls for 10 to 30 ms
 * every one of them that wants a new descriptor. So it is grown before they start, and before many
 * arrive. */
void descriptors_grow_table(enum table_size size);
