/* How much memory the process may use. */
#pragma once

#include "base/prelude.h"

/* The least of the machine's memory and the limits of the process's cgroup and those above it, in
 * version 1 or 2. The arguments are /proc/self/cgroup and /sys/fs/cgroup, except in tests. */
uint64_t memory_limit_bytes(const char *membership_path, const char *mount_path);
