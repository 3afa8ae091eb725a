/* One pod's replies from name servers, kept for their TTL. Each pod has its own, since a server may
 * tell each another thing, and so that none can plant or crowd out another's. */
#pragma once

#include "dns/dns_message.h"
#include "io/worker.h"

struct dns_cache {
    TAILQ_HEAD(dns_cache_entries, dns_cache_entry) entries; /* the one used last comes first */
    size_t count;
    size_t bytes;
    ev_timer sweep;
};

void dns_cache_init(struct dns_cache *cache);

/* Leaves it empty and idle. */
void dns_cache_clear(struct dns_cache *cache);

/* `server` is the one that was asked. Takes any matching reply, and keeps those that may be kept.
 */
void dns_cache_add(struct dns_cache *cache, const struct address *server,
                   const struct dns_question *question, const uint8_t *reply, size_t length);

/* Writes the reply as dns_write_forwarded does, with what is left of its TTLs. False if none. */
bool dns_cache_find(struct dns_cache *cache, const struct address *server,
                    const struct dns_question *question, struct buffer *out);
