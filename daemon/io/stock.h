/* A carrier's sockets, which the keeper makes. They come in batches that follow the rate at which a
 * thread uses them, and what is left is closed after a moment, so an idle pod has none. */
#pragma once

#include "io/socket.h"

/* As socket_make, which it calls itself outside a carrier. From any thread that has a loop. */
int stock_take(const struct place *place, enum socket_kind kind);
