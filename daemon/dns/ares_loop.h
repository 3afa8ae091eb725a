/* c-ares on the calling thread's loop. The channel exists only while it searches, so an idle thread
 * pays nothing for it, and a changed resolv.conf takes effect. */
#pragma once

#include "dns/resolv_conf.h"

/* What c-ares 1.28 deprecates has no successor in 1.18, which Debian 12 has. */
#define CARES_NO_DEPRECATED
#include <ares.h>

/* As ares_getaddrinfo, with the name as it is and the name servers alone. `on_found` runs once,
 * perhaps inside this call, and must not call it. */
void ares_loop_search(const struct resolv_conf *conf, const char *hostname, int family,
                      ares_addrinfo_callback on_found, void *context);
