/* c-ares on the calling thread's loop. The channel exists only while it searches, so an idle thread
 * pays nothing for it, and a changed resolv.conf takes effect. */
#pragma once

#include "dns/resolv_conf.h"

/* As ares_getaddrinfo, with the name as it is and the name servers alone. `on_found` runs once,
 * perhaps inside this call, and must not call it. */
void ares_loop_search(const char *hostname, int family, ares_addrinfo_callback on_found,
                      void *context);

/* The same with /etc/hosts alone. `on_found` runs inside this call. */
void ares_search_hosts_file(const char *hostname, int family, ares_addrinfo_callback on_found,
                            void *context);
