/* Where the machine's congestion control is BBR, the kernel sets a timer for each packet, which
 * costs bulk a sixth of its speed. That buys nothing where there is no link to queue on. */
#pragma once

#include "base/prelude.h"

enum {
    /* At 10 Gbit/s so short a round trip holds one of the kernel's packets: none to space out. */
    PACING_LEAST_ROUND_TRIP_US = 50
};

/* For a socket whose packets cross no network. */
void pacing_stop(int fd);
/* Does that if the socket has BBR, and its round trip is too short for it. */
void pacing_fit(int fd, uint32_t least_round_trip_us);
