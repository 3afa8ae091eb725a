/* One query from a pod, from its bytes to its reply: out of the mesh, or from the name servers. */
#pragma once

#include "dns/dns_cache.h"
#include "dns/dns_upstream.h"
#include "pod/pod.h"

struct dns_query;

/* What a pod's DNS proxy keeps from one query to the next. */
struct dns_memory {
    struct dns_cache cache;
    struct dns_standing standings[RESOLV_CONF_MOST_SERVERS];
};

/* Zero what is not known. */
struct dns_asker {
    struct pod *pod;
    struct dns_memory *memory; /* outlasts the query */
    struct address client;
    struct address server;   /* that a connection was meant for */
    struct address listener; /* that took a datagram */
    bool over_tcp;
    bool may_wait; /* without it, what cannot be answered at once gets SERVFAIL */
};

/* `reply` has a whole header and lasts for the call; it is NULL when out of memory. Runs once:
 * never inside dns_query_start, and never after dns_query_cancel. The query is gone when it runs.
 */
typedef void dns_query_done(void *context, const uint8_t *reply, size_t length);

/* On any worker. `bytes` pass dns_is_query. They and `asker` are copied. NULL when out of memory.
 */
struct dns_query *dns_query_start(const struct dns_asker *asker, const uint8_t *bytes,
                                  size_t length, dns_query_done *done, void *context);

/* Takes NULL. */
void dns_query_cancel(struct dns_query *query);
