/* Hears of changes to the nftables rules of a network namespace. */
#pragma once

#include "base/error.h"

/* For the calling thread's namespace: a descriptor that turns readable on a change, or -1. */
int capture_watch_open(struct error *error);
/* Reads what has come, and says whether it may concern our table or, with `any_table`, any. */
bool capture_watch_read(int fd, bool any_table);
