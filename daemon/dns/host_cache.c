#include "dns/host_cache.h"

#include "base/hash_index.h"
#include "io/worker.h"

enum {
    MOST_HOSTS = 4096,
    MOST_SEARCHES = 512,
    /* It also holds for failures, so that a burst of connections makes one search. */
    LEAST_TTL_S = 1,
    /* RFC 8767: how long lookups wait before they take the last answer, and how long that serves.
     */
    REFRESH_PATIENCE_MS = 500,
    STALE_MOST_MS = 24 * 3600 * 1000,
};

struct host {
    TAILQ_ENTRY(host) link; /* while it has no search */
    LIST_HEAD(, host_waiter) waiters;
    bool searching;
    bool is_stale; /* its servers are slow or down, so nothing waits for a search */
    int64_t found_ms;
    int64_t expiry_ms;
    ev_timer patience;
    struct host_answer answer;
    char found_as[HOSTNAME_SIZE];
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

static void answer_waiters(struct host *host)
{
    while (!LIST_EMPTY(&host->waiters)) {
        struct host_waiter *waiter = LIST_FIRST(&host->waiters);
        host_cache_cancel(waiter);
        waiter->on_answer(waiter, &host->answer);
    }
}

static bool has_last_answer(const struct host *host)
{
    return host->answer.count > 0 && worker_now_ms() - host->found_ms < STALE_MOST_MS;
}

static void on_found(void *context, const struct host_finding *finding)
{
    struct host *host = context;
    host->is_stale = finding->is_outage && has_last_answer(host);
    if (!host->is_stale) {
        host->answer = finding->answer;
        host->found_ms = worker_now_ms();
        memcpy(host->found_as, finding->found_as, HOSTNAME_SIZE);
    }
    host->expiry_ms = worker_now_ms() + 1000 * (int64_t)MAX(finding->ttl_s, LEAST_TTL_S);
    host->searching = false;
    searches--;
    ev_timer_stop(worker_loop(), &host->patience);
    if (TAILQ_EMPTY(&answered))
        TAILQ_INIT(&answered); /* a thread-local list has no static initializer */
    TAILQ_INSERT_TAIL(&answered, host, link);
    answer_waiters(host);
}

static void on_patience(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct host *host = CONTAINER_OF(timer, struct host, patience);
    host->is_stale = true;
    answer_waiters(host);
}

static void forget(struct host *host)
{
    hash_index_remove(&hosts, hash_text(host->name), host);
    free(host);
}

static bool begin_search(struct host *host)
{
    if (searches == MOST_SEARCHES || !host_search_start(host->name, host->found_as, on_found, host))
        return false;
    host->searching = true;
    searches++;
    ev_init(&host->patience, on_patience);
    if (has_last_answer(host))
        worker_start_timer(&host->patience, REFRESH_PATIENCE_MS);
    return true;
}

/* NULL if its first search cannot begin. */
static struct host *add_host(const char *name)
{
    if (hosts.count >= MOST_HOSTS) {
        struct host *oldest = TAILQ_FIRST(&answered);
        TAILQ_REMOVE(&answered, oldest, link);
        forget(oldest);
    }
    struct host *host = hash_index_intern(&hosts, name, offsetof(struct host, name));
    if (!host || begin_search(host))
        return host;
    forget(host);
    return NULL;
}

void host_cache_find(const char *hostname, struct host_waiter *waiter)
{
    struct host *host = hash_index_find_text(&hosts, hostname, offsetof(struct host, name));
    if (!host && !(host = add_host(hostname))) {
        waiter->on_answer(waiter, &(struct host_answer){.failure = "too many lookups at once"});
        return;
    }
    if (!host->searching && worker_now_ms() >= host->expiry_ms && begin_search(host))
        TAILQ_REMOVE(&answered, host, link);
    if (host->searching && !(host->is_stale && has_last_answer(host))) {
        LIST_INSERT_HEAD(&host->waiters, waiter, link);
        waiter->waiting = true;
    } else {
        waiter->on_answer(waiter, &host->answer);
    }
}
