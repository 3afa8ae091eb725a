/* The daemon's resolv.conf. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"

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

/* From the file as it is now. Fails as resolver_file_read does. Otherwise free `search.text`. */
bool resolv_conf_read(struct resolv_conf *out);
/* Read on first use, and constant from then on. NULL if that failed; the next call tries again. */
const struct resolv_conf *resolv_conf_get(void);
