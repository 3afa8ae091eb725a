/* The system calls that each of the daemon's processes may make. See docs/threat-model.md. */
#pragma once

#include "base/error.h"

enum filtered_process {
    FILTER_KEEPER = 1,
    FILTER_CARRIER = 2,
    FILTER_ORIGIN_FINDER = 4,
};

/* From now on, a system call outside that process's list goes to process/refused_calls.h, on every
 * thread. No thread can be started afterwards. Call it on the control thread. In the origin finder,
 * which has no log, such a call just fails. */
bool call_filter_start(enum filtered_process process, struct error *error);
