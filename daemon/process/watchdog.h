/* Ends the daemon when a thread is stuck, since a stuck one drops traffic while the daemon looks
 * alive. It wakes no thread but its own. */
#pragma once

#include "base/error.h"

/* After workers_start. A worker or the control thread that spends `timeout_ms` in one turn of its
 * loop is named on stderr, with its backtrace, and the process aborts. Until then systemd's
 * watchdog is fed, if WATCHDOG_USEC asks for that. */
bool watchdog_start(int64_t timeout_ms, struct error *error);
