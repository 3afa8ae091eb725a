/* Turns a connection to a pod's HBONE port into a tunnel, once the pod has its certificate. */
#pragma once

#include "proxy/site.h"

/* Takes over `fd`. */
void inbound_tunnel_accept(struct site *site, int fd, const struct address *peer);
/* Has the site serve the requests of a tunnel. */
void inbound_tunnel_serve(struct site *site, struct tunnel *tunnel);
