#include "dns/host_cache.h"

#include "base/hash_index.h"
#include "dns/ares_loop.h"
#include "settings/settings.h"

enum {
    MOST_HOSTS = 4096,
    MOST_SEARCHES = 512,
    /* The least also holds for failures, so that a burst of connections makes one search. */
    LEAST_TTL_S = 1,
    MOST_TTL_S = 300,
};

struct host {
    TAILQ_ENTRY(host) link; /* once its search is over */
    LIST_HEAD(, host_waiter) waiters;
    bool searching;
    int64_t expiry_ms;
    struct host_answer answer;
    char name[];
};

static _Thread_local struct hash_index hosts;
static _Thread_local TAILQ_HEAD(, host) answered; /* oldest first */
static _Thread_local size_t searches;

void host_cache_cancel(struct host_waiter *waiter)
{
    if (waiter->waiting)
        LIST_REMOVE(waiter, link);
    waiter->waiting = false;
}

/* Returns how long the addresses hold. Neither family may crowd out the other. */
static int take_addresses(const struct ares_addrinfo *found, struct host_answer *answer)
{
    int ttl_s = MOST_TTL_S;
    size_t taken[2] = {0};
    for (const struct ares_addrinfo_cname *cname = found->cnames; cname; cname = cname->next)
        ttl_s = MIN(ttl_s, cname->ttl);
    for (const struct ares_addrinfo_node *node = found->nodes; node; node = node->ai_next) {
        union socket_address address;
        memcpy(&address, node->ai_addr, MIN(node->ai_addrlen, sizeof address));
        if (taken[node->ai_family == AF_INET]++ < RESOLVER_MOST_ADDRESSES / 2)
            answer->ips[answer->count++] = address_from_socket(&address).ip;
        ttl_s = MIN(ttl_s, node->ai_ttl);
    }
    return answer->count > 0 ? ttl_s : 0;
}

static void on_found(void *context, int status, UNUSED int timeouts, struct ares_addrinfo *found)
{
    struct host *host = context;
    host->answer.failure = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
    int ttl_s = 0;
    if (found) {
        ttl_s = take_addresses(found, &host->answer);
        ares_freeaddrinfo(found);
    }
    host->expiry_ms = worker_now_ms() + 1000 * (int64_t)MAX(ttl_s, LEAST_TTL_S);
    host->searching = false;
    searches--;
    if (TAILQ_EMPTY(&answered))
        TAILQ_INIT(&answered); /* a thread-local list has no static initializer */
    TAILQ_INSERT_TAIL(&answered, host, link);
    while (!LIST_EMPTY(&host->waiters)) {
        struct host_waiter *waiter = LIST_FIRST(&host->waiters);
        host_cache_cancel(waiter);
        waiter->on_answer(waiter, &host->answer);
    }
}

static void forget(struct host *host)
{
    TAILQ_REMOVE(&answered, host, link);
    hash_index_remove(&hosts, hash_text(host->name), host);
    free(host);
}

static struct host *add_host(const char *name)
{
    if (hosts.count >= MOST_HOSTS)
        forget(TAILQ_FIRST(&answered));
    return hash_index_intern(&hosts, name, offsetof(struct host, name));
}

static void wait_for(struct host *host, struct host_waiter *waiter)
{
    LIST_INSERT_HEAD(&host->waiters, waiter, link);
    waiter->waiting = true;
}

static void search(const char *name, struct host_waiter *waiter)
{
    struct host *host = searches < MOST_SEARCHES ? add_host(name) : NULL;
    if (!host) {
        waiter->on_answer(waiter, &(struct host_answer){.failure = "too many lookups at once"});
        return;
    }
    host->searching = true;
    searches++;
    wait_for(host, waiter);
    ares_loop_search(name, settings.ipv6_enabled ? AF_UNSPEC : AF_INET, on_found, host);
}

void host_cache_find(const char *hostname, struct host_waiter *waiter)
{
    struct host *host = hash_index_find_text(&hosts, hostname, offsetof(struct host, name));
    if (host && host->searching) {
        wait_for(host, waiter);
    } else if (host && worker_now_ms() < host->expiry_ms) {
        waiter->on_answer(waiter, &host->answer);
    } else {
        if (host)
            forget(host);
        search(hostname, waiter);
    }
}
