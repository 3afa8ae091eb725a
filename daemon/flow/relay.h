/* Carries bytes between the pod's socket and either a stream or another socket, and keeps TCP's
 * meaning: a FIN ends one direction, and a failure on one side is a reset on the other. The bytes
 * that came before the failure, and their FIN if they had one, are still delivered first. */
#pragma once

#include "flow/stalls.h"
#include "h2/stream.h"
#include "io/socket.h"
#include "io/worker.h"
#include "telemetry/flow_facts.h"

/* The numbers of these three are part of the saved state. */
enum relay_state {
    RELAY_WAITING = 0, /* for relay_start; bytes from the stream are kept */
    RELAY_RUNNING = 1,
    RELAY_FLUSHING = 2, /* one side is gone; the other is getting the rest of its bytes */
    RELAY_DONE = 3,
};

enum read_state {
    READ_OPEN = 0,
    READ_PAUSED = 1, /* until the other side has room */
    READ_DONE = 2,   /* EOF seen and passed on */
};

enum write_state {
    WRITE_OPEN = 0,
    WRITE_DRAINING = 1, /* EOF seen on the other side; waiting for `pending` to empty */
    WRITE_DONE = 2,     /* FIN sent */
};

/* A socket of the relay. */
struct leg {
    ev_io watcher; /* its descriptor is -1 if there is none */
    struct queue pending;
    int64_t waiting_since_ms; /* when `pending` began to fill, or its reader last took some */
    uint8_t reading;          /* enum read_state */
    uint8_t writing;          /* enum write_state */
    bool is_remote;
    bool probes_often;
    bool awaits_room; /* nothing is pending, but the other socket is not read until this is writable
                       */
    bool runs_ahead;  /* it is read even though the other socket has bytes pending */
    uint32_t unread;  /* what its reader had yet to take at the last relay_stalled_bytes, or 0 */
    int failure;      /* errno of a failed write; what the socket had received is still passed on */
};

struct relay {
    struct leg local;
    struct leg *remote;    /* NULL in a tunnelled flow, which most are */
    struct stream *stream; /* in place of `remote` */
    struct byte_counts bytes;
    struct byte_counts *series_bytes; /* grows along with `bytes` */
    /* Runs once, with the first cause, and must call relay_close. `cause` is NULL after a clean
     * end. */
    void (*on_done)(struct relay *relay, enum reason reason, const char *cause);
    struct stall stall; /* its list must be set before the relay runs */
    uint32_t work;      /* since it was last weighed: a unit for each KiB, and more for each call */
    uint32_t charged;   /* to the account of its stalls */

    char *cause;        /* while flushing: the cause to end with, */
    uint8_t reason;     /* and its enum reason */
    uint8_t state;      /* enum relay_state */
    bool discarded : 1; /* the application has written since its peer went */
    bool is_bare : 1; /* the local socket was dialled with SOCKET_BARE, and is yet to be equipped */

    /* For relays that no event would wake; see relay_patrol.c. */
    bool is_patrolled : 1;
    uint32_t patrols;
    uint32_t patrols_stuck;
    uint32_t progress; /* a count of bytes that is only compared with the last, and may wrap */
    LIST_ENTRY(relay) patrolled;
};

void relay_init(struct relay *relay,
                void (*on_done)(struct relay *relay, enum reason reason, const char *cause));
/* The relay owns what it is given, and closes it in relay_close. */
void relay_set_socket(struct leg *leg, int fd);
/* Makes the remote leg. False when out of memory: `fd` is then closed. */
bool relay_set_remote(struct relay *relay, int fd);
void relay_set_stream(struct relay *relay, struct stream *stream);
/* Needs the local socket, the remote one or a stream, and `series_bytes`. */
void relay_start(struct relay *relay);
/* Has the tunnel read the socket in this turn, which saves waiting for the next one's event. */
void relay_read_unasked(struct relay *relay);
/* Leaves the sockets alone. Its stream's tunnel must be held too. */
void relay_pause(struct relay *relay);
/* Watches the sockets as their states require. For a relay that was paused or restored. */
void relay_resume(struct relay *relay);
/* The `look` of the relays' stalls. */
bool relay_look_at_stall(struct stall *stall);
/* The memory in the bytes for readers that have taken nothing for `least_ms`. A reader may take
 * many small parts before its socket has room again, so the kernel is asked, and it takes two looks
 * that far apart to tell. */
size_t relay_stalled_bytes(struct relay *relay, int64_t least_ms);

/* Whether the relay only delivers some last bytes before it passes a reset on. */
bool relay_is_aborting(const struct relay *relay);
/* For a relay that must be closed early. Where a sender had finished, the kernel takes its last
 * bytes and its FIN, and delivers them after the close. */
void relay_leave_to_kernel(struct relay *relay);
/* Whether the pod has written bytes, or its FIN, that are still to be passed on. */
bool relay_has_output(const struct relay *relay);
/* Closes both sides: cleanly for REASON_NONE, otherwise with resets. */
void relay_close(struct relay *relay, enum reason reason);
/* After that, once no caller can hold one of its legs. */
void relay_free(struct relay *relay);

/* Its local leg, and then the remote one if it has that. */
#define RELAY_FOREACH_LEG(each, relay)                                                             \
    for (struct leg * (each) = &(relay)->local; (each);                                            \
         (each) = (each)->is_remote ? NULL : (relay)->remote)
