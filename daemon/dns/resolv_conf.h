/* The daemon's resolv.conf. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"

#include <sys/select.h> /* for ares.h */

/* What c-ares 1.28 deprecates has no successor in 1.18, which Debian 12 has. */
#define CARES_NO_DEPRECATED
#include <ares.h>

enum {
    RESOLV_CONF_MOST_SERVERS = 3,  /* as in libc */
    RESOLV_CONF_MOST_DOMAINS = 32, /* as in Kubernetes */
};

struct search_list {
    const char *domains[RESOLV_CONF_MOST_DOMAINS]; /* without final dots */
    size_t count;
    unsigned least_dots; /* a name with this many is first tried as it is */
    struct buffer text;
};

struct resolv_conf {
    struct address servers[RESOLV_CONF_MOST_SERVERS];
    size_t server_count; /* at least 1 */
    struct search_list search;
};

/* From the file as it is now; empty if that cannot be read. Free its `text`. Later releases of
 * c-ares do not give the list out. */
void resolv_conf_read_search(struct search_list *out);

/* Read on first use, and constant from then on. NULL if that failed; the next call tries again. */
const struct resolv_conf *resolv_conf_get(void);
/* ares_init_options, on the file as it is now. */
int resolv_conf_open_channel(ares_channel *channel, struct ares_options *options, int mask);
