/* The daemon's resolv.conf, as c-ares reads it. */
#pragma once

#include "base/address.h"

#include <sys/select.h> /* for ares.h */

/* What c-ares 1.28 deprecates has no successor in 1.18, which Debian 12 has. */
#define CARES_NO_DEPRECATED
#include <ares.h>

enum {
    RESOLV_CONF_MOST_SERVERS = 3, /* as in libc */
};

struct resolv_conf {
    struct address servers[RESOLV_CONF_MOST_SERVERS];
    size_t server_count;               /* at least 1 */
    const char *const *search_domains; /* without final dots */
    size_t search_domain_count;
};

/* Read on first use, and constant from then on. NULL if that failed; the next call tries again. */
const struct resolv_conf *resolv_conf_get(void);
/* ares_init_options, on the file as it is now. */
int resolv_conf_open_channel(ares_channel *channel, struct ares_options *options, int mask);
