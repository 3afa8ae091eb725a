/* The route and the routing rule that bring an application's replies back to the daemon, in the
 * calling thread's network namespace. The rule must come before any that could take them away, as
 * a VPN's do. */
#pragma once

#include "capture/install.h"

/* All of these can be repeated. */
bool routes_install(enum capture_site site, struct error *error);
bool routes_remove(enum capture_site site, struct error *error);

/* Moves the rule, if it is there, ahead of those that have been added since. */
bool routes_keep_first(enum capture_site site, struct error *error);

/* A descriptor that turns readable when routing rules change, or -1. Empty it with
 * capture_watch_read. */
int routes_watch_open(void);

void routes_print(enum capture_site site);
