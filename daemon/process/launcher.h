/* A small process that starts carriers, as children of the keeper. It is there so that the keeper's
 * filter can forbid fork and exec, and so that no carrier inherits that filter or the keeper's
 * memory. Each carrier runs the program anew, and so has addresses and canaries of its own: a crash
 * teaches an attacker nothing about the next one. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* The one argument by which the program knows that it is a carrier, and where it finds its channel.
 */
#define CARRIER_ARGUMENT "--carrier"
enum {
    CARRIER_CHANNEL_FD = 3
};

/* Before any file is read or any thread begins. It ends when the keeper does. */
bool launcher_start(struct error *error);
/* The new carrier's process id, or -1. `channel_fd` stays the caller's. */
pid_t launcher_launch(int channel_fd, int64_t patience_ms, struct error *error);
/* Whether the launch that has just failed found the launcher dead. */
bool launcher_is_gone(void);
