/* Passes one query to the name server that the pod asked, on the transport that it came by. If that
 * is one of resolv.conf's, or is not known, the others there stand in while it is slow or silent.
 */
#pragma once

#include "dns/dns_message.h"
#include "dns/resolv_conf.h"
#include "io/socket.h"

struct dns_upstream;

/* How a server of resolv.conf has served one pod. Starts zeroed. */
struct dns_standing {
    bool is_slow;            /* a stand-in was quicker last time */
    unsigned silences;       /* in a row */
    int64_t silent_until_ms; /* until then nothing waits for it */
};

struct dns_route {
    const struct place *place;
    struct address server;          /* the one that was asked; a port of 0 if none */
    struct ip client;               /* and from where */
    struct dns_standing *standings; /* RESOLV_CONF_MOST_SERVERS of them, or NULL */
};

/* `reply` matches the question and lasts for the call; it is NULL if no server gave one in time.
 * Runs once: never inside dns_upstream_start, and never after dns_upstream_cancel. The exchange is
 * gone when it runs. */
typedef void dns_upstream_done(void *context, const uint8_t *reply, size_t length);

/* `route` and `question` must outlast the exchange. NULL if it cannot begin. */
struct dns_upstream *dns_upstream_start(const struct dns_route *route,
                                        const struct dns_question *question,
                                        dns_upstream_done *done, void *context);

/* Takes NULL. */
void dns_upstream_cancel(struct dns_upstream *upstream);
