#include "io/descriptors.h"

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
    for (uint32_t number = 1; number <= descriptors_count(list); number++) {
        int fd = descriptors_take(list, number);
        if (fd >= 0)
            close(fd);
    }
    descriptors_forget(list);
}
