/* Passes one query to the name servers of resolv.conf, on the transport that it came by. */
#pragma once

#include "dns/dns_message.h"
#include "io/socket.h"

struct dns_upstream;

/* `reply` matches the question and lasts for the call; it is NULL if no server gave one in time.
 * Runs once: never inside dns_upstream_start, and never after dns_upstream_cancel. The exchange is
 * gone when it runs. */
typedef void dns_upstream_done(void *context, const uint8_t *reply, size_t length);

/* `place` and `question` must outlast the exchange. NULL if it cannot begin. */
struct dns_upstream *dns_upstream_start(const struct place *place,
                                        const struct dns_question *question,
                                        dns_upstream_done *done, void *context);
/* Takes NULL. */
void dns_upstream_cancel(struct dns_upstream *upstream);
