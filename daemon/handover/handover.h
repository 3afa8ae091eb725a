/* Upgrades that cut no connection. Every daemon begins as the successor of whichever one listens on
 * the hand-over socket, and then listens there itself. For the control thread only. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* For --replace; call before any thread starts. Returns only in a new child process, which will ask
 * its predecessor for the flows once it is ready. The parent exits with the outcome. */
bool handover_fork_replacement(struct error *error);

/* Whether this daemon may have to share its ports with another on the same host. */
bool handover_is_enabled(bool from_file);
/* Call after proxy_start and before the first pod is made. Fails only for --replace. `drain`
 * stops the daemon for good, and gives the flows that are left so long; it may run again. */
bool handover_start(bool from_file, void (*drain)(int64_t deadline_ms), struct error *error);
/* Whether no other daemon is taking over from this one, or has yet to hand over to it. */
bool handover_is_alone(void);
/* The daemon has been told to stop: moves the flows if a successor is ready, and then drains. */
void handover_stop(void);
/* The drain is over. If it began before a move that has just emptied it, ends that move. */
void handover_conclude(void);
