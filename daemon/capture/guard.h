/* `hboned capture guard`: puts the host's last good rules back after a flush, with no daemon. */
#pragma once

#include "base/error.h"

/* Returns only on a failure. */
bool guard_run(const char *config_path, struct error *error);
