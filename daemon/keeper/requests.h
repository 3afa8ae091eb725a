/* The keeper's threads that answer a carrier: one for each of its threads, so that none waits for
 * another, or for the keeper's loop. For the control thread. */
#pragma once

#include "base/error.h"
#include "io/descriptors.h"

bool request_threads_start(unsigned count, struct error *error);
/* Turns them to a new carrier, and adds its ends of their sockets to `out`, for the caller to
 * close.
 */
bool request_threads_connect(struct descriptors *out, struct error *error);
