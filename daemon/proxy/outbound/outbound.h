/* Sets up a flow that a pod has begun. */
#pragma once

#include "proxy/site.h"

/* A connection captured on its way out. Takes over `fd`. */
void outbound_accept(struct site *site, int fd, const struct address *client);
/* Routes a flow that has its local socket and facts.original. If `report` is not NULL, it learns
 * the outcome while the socket is still untouched. */
void outbound_start(struct site *site, struct flow *flow,
                    void (*report)(struct flow *flow, enum reason reason));
/* Closes the flow if its peer is now locked out, or REGISTRY_ONLY now denies it. */
void outbound_recheck_flow(const struct site *site, struct flow *flow);
