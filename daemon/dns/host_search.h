/* Finds a hostname as glibc does: in /etc/hosts, and then along the search list. c-ares would end
 * the search at the first domain that fails. */
#pragma once

#include "dns/resolver.h"

struct host_answer {
    struct ip ips[RESOLVER_MOST_ADDRESSES];
    size_t count;
    const char *failure; /* constant text, if `count` is 0 */
};

struct host_finding {
    struct host_answer answer;
    int ttl_s;
    char found_as[HOSTNAME_SIZE]; /* the name that the servers knew, or "" */
    bool is_outage; /* nothing was found, and nobody has said that `known_as` is gone */
};

/* `known_as` is an earlier `found_as`, or "". While that name gets no answer, no later domain may
 * take its place. `done` runs once, from the loop. False when out of memory. */
bool host_search_start(const char *hostname, const char *known_as,
                       void (*done)(void *context, const struct host_finding *finding),
                       void *context);
