/* The HTTP endpoints: readiness, metrics and administration. For the control thread only. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Listens on the three ports of the settings. Call after workers_start and before the first pod is
 * added. */
bool admin_start(struct error *error);
/* Appends what the readiness probe says, and returns whether it passes. */
bool admin_describe_readiness(struct buffer *out);
