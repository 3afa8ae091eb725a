/* Moves a worker's flows and tunnels to another process, a parcel at a time. A parcel is a tunnel
 * with all that it carries, or some flows that have none. While it exists, its contents are held:
 * the rest of the worker goes on without them. Everything here runs on that worker. */
#pragma once

#include "handover/cargo.h"
#include "handover/saved_flow.h"
#include "proxy/site.h"

struct parcel {
    struct site *site;
    bool is_inherited;
    bool has_left_worker;
    struct parcel *next;     /* in a move between workers */
    struct tunnel **tunnels; /* the outer one first */
    struct flow **flows;
    uint32_t *tunnel_numbers; /* of each flow, while sending */
    size_t tunnel_count;
    size_t flow_count;
    struct pool_key key;
    struct arena arena;
    /* What to send. Another thread may use these three. */
    ProtobufCBinaryData packed;
    struct descriptors descriptors;
    struct cargo cargo;
};

struct parcel_choice {
    unsigned mark;      /* not 0. What has been packed with one mark is not packed with it again */
    bool own_namespace; /* pods in the daemon's own network namespace can move too */
    bool takes_cargo;
    bool impatient; /* CONNECTs without an answer must no longer hold a tunnel back */
};

/* The flow that an answered stream carries, perhaps in an inner tunnel; or NULL. */
struct flow *parcel_flow_in(const struct stream *stream);
/* These two hold nothing yet, and are NULL when out of memory. The tunnel must be MOBILITY_READY.
 */
struct parcel *parcel_of_tunnel(struct site *site, struct tunnel *outer);
struct parcel *parcel_of_flow(struct site *site, struct flow *flow);
/* Within one process nothing is saved, and the contents themselves move. The first runs on their
 * worker, with no task deferred. The second runs on any, and frees the parcel; or returns false
 * when out of memory, which on the first worker it never does. The control thread waits for both.
 */
void parcel_leave_worker(struct parcel *parcel);
bool parcel_join_worker(struct parcel *parcel);

/* Ordered by how much there is left to do. */
enum parcel_progress {
    PARCELS_DONE,    /* whatever remains will never move */
    PARCELS_WAITING, /* something may be able to move later */
    PARCELS_MOVING,  /* call again. `*out` is set, unless memory ran out */
};

enum parcel_progress parcel_pack_next(const struct parcel_choice *choice, struct parcel **out);
/* For worker_call, once a move is over: the tunnels that were made ready for it serve on. */
void parcels_stay(void *unused);

/* Rebuilds a parcel for `pod`, and takes the descriptors and the queues that it names. */
struct parcel *parcel_open(const SavedParcel *saved, struct pod *pod,
                           struct descriptors *descriptors, struct cargo *cargo,
                           struct error *error);

/* For worker_call. Both take a parcel, and free it. Of its two copies, one is resumed at most: it
 * is then authorized again. */
void parcel_resume(void *argument);
void parcel_discard(void *argument);
