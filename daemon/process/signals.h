/* The signals that ask something of the daemon. Those that report a fault are process/crash.h's. */
#pragma once

#include <ev.h>

/* First of all. SIGHUP, SIGINT and SIGTERM wait from now on, so that one sent during start-up has
 * its usual effect. Signals that mean nothing to the daemon, and would end it, are ignored. */
void signals_hold(void);
/* On the control thread: delivers the three from its loop, and reaps every child that ends. */
void signals_watch(void (*on_signal)(struct ev_loop *loop, ev_signal *watcher, int events));
