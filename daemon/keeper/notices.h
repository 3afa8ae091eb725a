/* The requests that are for the keeper's control thread: a report, a stop, and the end of a drain.
 */
#pragma once

#include "io/request.h"

/* On the control thread, before a carrier starts. */
void notices_start(void);
/* From any thread. Repeats count as one until the control thread has acted. */
void notices_post(enum request_kind kind);
