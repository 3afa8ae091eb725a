/* Sets up flows that arrive for a pod, and keeps them authorized. */
#pragma once

#include "proxy/site.h"

/* A plaintext connection captured on its way in. Takes over `fd`. */
void inbound_accept_plaintext(struct site *site, int fd, const struct address *client);
/* A CONNECT. `owner` is the tunnel's site. */
void inbound_on_request(void *owner, struct tunnel *tunnel, struct stream *stream,
                        const struct connect_request *request);

/* Closes the flow if the present policies deny it. */
void inbound_recheck_flow(struct site *site, struct flow *flow);
