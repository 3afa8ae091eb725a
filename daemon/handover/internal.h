/* What the two roles of a hand-over share. A daemon is a successor first, and then a predecessor.
 */
#pragma once

#include "handover/handover.h"
#include "handover/meeting.h"
#include "identity/cert_store.h"
#include "pod/pod.h"
#include "process/lifecycle.h"

/* handover.c */
extern const char *handover_path;

/* As cert_store_get. A pod that has no use for one gives CERT_AVAILABLE, and leaves `*out` alone.
 */
enum cert_state handover_find_credential(const struct pod *pod, const struct credential **out);

/* replace.c */
bool replacement_is_pending(void);
/* Lets the waiting parent exit. Harmless if there is none. */
void replacement_report(bool succeeded);

/* successor.c: this daemon towards the one before it. */
/* False if there is none to follow; meeting_found_nobody then tells why. */
bool successor_start(struct error *error);
/* This daemon is stopping: it will take no flows that it has not begun to take. */
void successor_withdraw(void);

/* predecessor.c: this daemon towards those after it. */
/* Takes the socket's path over, unless this daemon has it. A failure is logged and counted. */
void predecessor_listen(void);
/* For LIFECYCLE_STOPPING and LIFECYCLE_DRAINED: enters the next stage, once no move is under way.
 */
void predecessor_move_on(void);

/* move.c: a predecessor's flows on their way to one successor. */
/* Sends parcels over `link`, and then FINISHED, after which `on_finished` runs. */
void move_begin(struct link *link, const struct agreement *agreement, void (*on_finished)(void));
/* Takes each message that comes over that link. False ends it. */
bool move_on_message(const HandoverMessage *message);
/* Call when that link is lost, before it is closed. Returns whether the move was complete. */
bool move_end(void);
