/* The HTTP endpoints: readiness, metrics and administration. For the control thread only. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Listens on the three ports of the settings. Call after workers_start and before the first pod is
 * added. `on_quit` runs after POST /quitquitquit has been answered. */
bool admin_start(void (*on_quit)(void), struct error *error);
/* From now on readiness fails. All endpoints stay up, so that a drain can be watched. */
void admin_set_draining(void);
/* Appends what the readiness probe says, and returns whether it passes. */
bool admin_describe_readiness(struct buffer *out);
