/* What the keeper tells its carrier: the kinds of message on their channel. The keeper waits for
 * the outcome of each, so a change is in force in both processes by the time that it is logged or
 * acknowledged. Each order is written and read in one file, which is named here. */
#pragma once

#include "io/channel.h"

enum order_kind {
    ORDER_SET_UP, /* mirror/setup.c; always the first */

    ORDER_MESH,        /* mirror/mesh.c */
    ORDER_CERTIFICATE, /* mirror/certificates.c */
    ORDER_BUNDLES,
    ORDER_REVOCATIONS,
    ORDER_ADD_POD, /* mirror/pods.c */
    ORDER_REMOVE_POD,
    ORDER_REPLACE_LISTENER,
    ORDER_ACCEPT,
    ORDER_DRAIN,
    ORDER_FILE,    /* mirror/file.c */
    ORDER_REPORT,  /* admin/report.c */
    ORDER_RESOLVE, /* grpc/lookup.c */

    /* handover/parcel_orders.h */
    ORDER_PACK_PARCEL,
    ORDER_GIVE_CARGO,
    ORDER_SETTLE_DEPARTURE,
    ORDER_END_MOVE,
    ORDER_EXPECT_PARCELS,
    ORDER_TAKE_CARGO,
    ORDER_TAKE_EARLY,
    ORDER_OPEN_PARCEL,
    ORDER_SETTLE_ARRIVAL,
    ORDER_KIND_COUNT,
};

/* The kind of an answer. */
enum order_outcome {
    ORDER_DONE,
    ORDER_NO_ROOM, /* for want of memory or descriptors. The same order may be given again */
    ORDER_REFUSED, /* the answer's bytes may say why */
    ORDER_LOST,    /* never sent: there is no carrier, or it has just been ended */
};

/* On the carrier's control thread. It may take the order's descriptors and its arena. What it puts
 * in the zeroed `answer` is borrowed, and must last until the loop goes on. */
typedef enum order_outcome order_handler(struct message *order, struct message *answer);
