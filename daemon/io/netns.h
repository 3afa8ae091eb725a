/* Network namespaces, named by a path such as /run/netns/NAME or /proc/PID/ns/net. */
#pragma once

#include "base/error.h"

/* -1, with errno and a message that begins with the path, unless it is a network namespace. */
int netns_open(const char *path, struct error *error);
bool netns_same(int one_fd, int other_fd);
