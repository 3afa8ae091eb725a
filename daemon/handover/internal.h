/* What the two roles of a hand-over share. A daemon can have both at once. */
#pragma once

#include "handover/handover.h"
#include "handover/link.h"

/* handover.c */
extern void (*handover_drain)(int64_t deadline_ms);
extern char *handover_path;

/* replace.c */
bool replacement_is_pending(void);
/* Lets the waiting parent exit. Harmless if there is none. */
void replacement_report(bool succeeded);

/* successor.c: this daemon towards the one before it. */
/* False if there is none to follow; link_found_nobody then tells why. */
bool successor_start(struct error *error);
bool successor_is_following(void);
/* Whether a predecessor is still sending flows. */
bool successor_is_receiving(void);
/* This daemon is stopping: it will take no flows that it has not begun to take. */
void successor_withdraw(void);

/* predecessor.c: this daemon towards those after it. */
/* Takes the socket's path over, unless this daemon has it. A failure is logged and counted. */
void predecessor_listen(void);
/* Whether a successor is connected, or this daemon has begun to stop. */
bool predecessor_is_yielding(void);
void predecessor_stop(void);
