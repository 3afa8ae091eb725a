/* Last words on stderr. A fatal signal prints its name, the thread's and the addresses of the
 * callers: never registers, arguments or memory, which could hold keys. */
#pragma once

#include <signal.h>

/* Call once, on the main thread. */
void crash_report_signals(void);
/* Takes no lock, and gives up if stderr stays full. Safe in a signal handler. */
void crash_say(const char *text);
