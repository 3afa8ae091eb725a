/* One try at one route of an outbound flow, in two stages. Preparing gets a tunnel or a TCP
 * connection, and several attempts may do that at once. Proceeding sends the CONNECT, which only
 * one may do at a time, or an application would see a connection that nobody uses. */
#pragma once

#include "dns/resolver.h"
#include "io/dial.h"
#include "proxy/site.h"
#include "proxy/waiter.h"

struct attempt;

/* Any of these may run inside attempt_start. */
struct attempt_handler {
    /* The route's hostname has these addresses. The attempt is idle: give it a route to one. */
    void (*on_resolved)(struct attempt *attempt, const struct ip *ips, size_t count);
    /* The attempt is about to proceed: cancel the others. */
    void (*on_proceeding)(struct attempt *attempt);
    /* The flow's relay now has its remote side. `baggage` describes the far end, or is NULL. */
    void (*on_connected)(struct attempt *attempt, const char *baggage);
    void (*on_failed)(struct attempt *attempt, enum reason reason, const char *cause);
};

/* Zero it and set the first five members. */
struct attempt {
    const struct attempt_handler *handler;
    struct site *site;
    struct flow *flow;
    const struct route *route;
    uint64_t dice;

    struct address next_hop;
    struct address authority;
    const char *peer_identity; /* once proceeding: the verified peer, a name */
    unsigned retries;
    struct resolver_lookup *lookup;
    struct waiter certificate_wait;
    struct pool_request request;
    struct dial dial;
    struct stream *stream;
    struct tunnel *inner; /* double HBONE, during its handshake */
    bool in_inner;        /* `stream` is the inner one */
    ev_timer deadline;
};

void attempt_start(struct attempt *attempt);
/* No callback follows. The attempt may be started again. */
void attempt_cancel(struct attempt *attempt);
