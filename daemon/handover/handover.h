/* Upgrades that cut no connection. Every daemon begins as the successor of whichever one listens on
 * the hand-over socket, and then listens there itself. For the control thread only. */
#pragma once

#include "pod/pod.h"

/* For --replace; call before any thread starts. Returns only in a new child process, which will ask
 * its predecessor for the flows once it is ready. The parent exits with the outcome. */
bool handover_fork_replacement(struct error *error);

/* Whether this daemon may have to share its ports with another on the same host. */
bool handover_is_enabled(void);
/* Call before the first pod is made. Fails only for --replace. From then on,
 * a stop first moves the flows to a successor that is ready, if there is one. */
bool handover_start(struct error *error);
pod_lender handover_borrow;
