/* The inbound handshakes that are under way on all workers. Anyone can begin one, so there is room
 * for only so many: of each pod, and of the node. Honest ones are quick, and refusing the newest
 * would let silent ones lock them out. So an old one makes way, from a source that has many. */
#pragma once

#include "pod/pod.h"

/* Embedded in a handshake. Zero it, and set the callback. */
struct lobby_guest {
    /* Runs on the guest's worker, from the loop, and must call lobby_leave. */
    void (*on_evicted)(struct lobby_guest *guest, const char *cause);

    struct lobby_seat *seat;
};

/* False when out of memory. */
bool lobby_enter(struct lobby_guest *guest, const struct pod *pod, const struct ip *source);

void lobby_leave(struct lobby_guest *guest);
