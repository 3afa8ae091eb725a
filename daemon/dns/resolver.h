/* Turns hostnames into addresses without blocking. Works on any thread that has a loop. */
#pragma once

#include "pod/pod.h"

enum {
    RESOLVER_MOST_ADDRESSES = 16
};

struct resolver_lookup;

/* `count` is 0 on failure, and `failure` then says why. Runs once: never inside the call that began
 * the lookup, and never after resolver_cancel. The lookup is gone when it runs. */
typedef void resolver_done(void *context, const struct ip *ips, size_t count, const char *failure);

/* With the daemon's own resolver and its cache. NULL when out of memory. */
struct resolver_lookup *resolver_lookup(const char *hostname, resolver_done *done, void *context);
/* As the pod's DNS proxy would answer: mesh names first, then upstream from the pod's namespace. */
struct resolver_lookup *resolver_lookup_for_pod(struct pod *pod, const char *hostname, bool v4,
                                                resolver_done *done, void *context);
void resolver_cancel(struct resolver_lookup *lookup);
