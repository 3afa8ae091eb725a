/* How many workers to run, by ztunnel's rules and its variables. */
#pragma once

#include "base/error.h"

enum {
    CPUS_MOST_WORKERS = 256
};

/* For a proxy that is given no count. */
bool cpus_default_workers(uint32_t *out, struct error *error);
/* `percent` of the CPUs that the proxy may use, rounded up. */
bool cpus_share(double percent, uint32_t *out, struct error *error);
