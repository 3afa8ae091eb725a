/* The SOCKS5 listener's flows: a short dialogue, and then an outbound flow like any other. */
#pragma once

#include "proxy/site.h"

/* Takes over `fd`. */
void socks5_accept(struct site *site, int fd, const struct address *client);
