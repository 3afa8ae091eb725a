/* A carrier's part in a hand-over. The keeper talks to the other daemon and decides what becomes of
 * each parcel. It passes a parcel's bytes and sockets on without looking at them. */
#pragma once

#include "process/orders.h"

/* The places of the numbers in ORDER_PACK_PARCEL, and in its answer. */
enum {
    PACK_MARK,
    PACK_OWN_NAMESPACE,
    PACK_TAKES_CARGO,
    PACK_IMPATIENT,
};
enum {
    PACKED_PROGRESS,
    PACKED_FLOWS,
    PACKED_TUNNELS,
    PACKED_HAS_CARGO,
};

/* departure.c */

/* Holds the next parcel, if there is one, and answers with its bytes and sockets. */
order_handler departure_pack;
/* Answers with part number numbers[0] of its cargo, and the queue's number; 0 after the last. */
order_handler departure_give_cargo;
/* numbers[0] says whether it was committed. Harmless if none is held. */
order_handler departure_settle;
order_handler departure_end;

/* arrival.c */

order_handler arrival_expect;
/* A part of queue numbers[0] of the next parcel. */
order_handler arrival_take_cargo;
order_handler arrival_take_early;
/* Rebuilds the parcel and holds it, or refuses it. */
order_handler arrival_open;
/* numbers[0] says whether it was committed. Any cargo is dropped. */
order_handler arrival_settle;
