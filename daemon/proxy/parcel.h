/* Moves a worker's flows and tunnels to another process, a parcel at a time. A parcel is a tunnel
 * with all that it carries, or some flows that have none. Everything here runs on a worker. */
#pragma once

#include "proxy/saved_flow.h"

enum delivery {
    DELIVERY_COMMITTED, /* the parcel is the other process's now */
    DELIVERY_REFUSED,   /* it stays here */
    DELIVERY_FAILED,    /* it stays here, and no more can be sent */
};

struct courier {
    /* Blocks until the parcel's fate is known, so nothing in it can change meanwhile. */
    enum delivery (*deliver)(const struct courier *courier, const SavedParcel *parcel,
                             const struct descriptors *descriptors);
    unsigned number;    /* not 0. What one courier could not deliver is not offered to it again */
    bool own_namespace; /* pods in the daemon's own network namespace can move too */
    bool impatient;     /* CONNECTs without an answer must no longer hold a tunnel back */
};

/* Ordered by how much there is left to do. */
enum parcel_progress {
    PARCELS_DONE,    /* whatever remains will never move */
    PARCELS_WAITING, /* something may be able to move later */
    PARCELS_MOVING,  /* one has been dealt with; call again */
    PARCELS_FAILED,
};

enum parcel_progress parcel_send_next(const struct courier *courier);

struct parcel;

/* Rebuilds a parcel, muted, and takes the descriptors that it names. */
struct parcel *parcel_open(const SavedParcel *saved, struct descriptors *descriptors,
                           struct error *error);
/* Both free the parcel. What is committed goes live, and is authorized again. */
void parcel_commit(struct parcel *parcel, struct pod *pod);
void parcel_discard(struct parcel *parcel);
