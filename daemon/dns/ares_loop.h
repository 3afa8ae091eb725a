/* c-ares on the calling thread's loop. The channel exists only while it searches, so an idle thread
 * pays nothing for it, and a changed resolv.conf takes effect. */
#pragma once

#include "dns/resolv_conf.h"

/* As ares_getaddrinfo: `on_found` runs once, perhaps inside this call, and must not call it. */
void ares_loop_search(const char *hostname, int family, ares_addrinfo_callback on_found,
                      void *context);
