/* The addresses of a server that the keeper dials. The keeper reads no name server's bytes, so its
 * carrier looks the name up. The answer is no more to be believed than a name server's: it is TLS
 * that proves the server. */
#pragma once

#include "dns/resolver.h"
#include "process/orders.h"

/* Zeroed, it is idle. */
struct lookup {
    resolver_done *done;
    void *context;
    /* The rest is under the module's lock. */
    LIST_ENTRY(lookup) listed;
    uint32_t number; /* 0 while idle */
    bool is_answered;
    size_t count;
    struct ip ips[RESOLVER_MOST_ADDRESSES];
    char failure[128];
};

/* On the keeper's control thread. If the carrier dies, `done` never runs, so set a deadline. */
void lookup_start(struct lookup *lookup, const char *hostname, resolver_done *done, void *context);
void lookup_cancel(struct lookup *lookup);
/* From any of its threads: takes REQUEST_RESOLVED. False if it is malformed or not awaited. */
bool lookup_answer(uint32_t number, size_t count, const uint8_t *tail, size_t length);

order_handler lookup_resolve;
