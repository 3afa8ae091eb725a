/* What becomes of a system call that the filter of process/call_filter.h stops. One that only an
 * intruder would make is fatal. Any other fails with ENOSYS, and is counted and logged: a new
 * release of a library must not take the node's traffic down. */
#pragma once

#include "base/prelude.h"

/* On the control thread, after crash_report_signals and before the filter is set. */
void refused_calls_start(void);
/* On the control thread, once its loop has ended. Until then, the loop does this by itself. */
void refused_calls_log(void);
uint64_t refused_calls_total(void);
