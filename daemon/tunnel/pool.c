#include "tunnel/pool.h"

#include "base/hash_index.h"
#include "base/name.h"
#include "io/socket_dial.h"
#include "settings/settings.h"
#include "telemetry/counters.h"
#include "tunnel/internal.h"

struct pool_entry {
    const struct pool *pool;
    struct pool_key key;
    struct tunnel *tunnel;
    bool is_withdrawn;
    TAILQ_HEAD(, pool_request) waiting;
    ev_timer idle;
    size_t alternative_count;
    const char *alternatives[]; /* names that the handshake accepts, beside the key's */
};

/* Those of all pools on this worker. */
static _Thread_local struct hash_index entries;

static uint32_t hash_of(const struct pool *pool, const struct pool_key *key)
{
    const void *names[] = {pool, key->destination_identity};
    return hash_bytes(names, sizeof names) ^ hash_bytes(&key->next_hop.ip, sizeof key->next_hop.ip);
}

/* The entries of a key, in no order, and then NULL. `*position` starts at 0. */
static struct pool_entry *next_entry(const struct pool *pool, const struct pool_key *key,
                                     size_t *position)
{
    uint32_t hash = hash_of(pool, key);
    for (struct pool_entry *entry = NULL; (entry = hash_index_find(&entries, hash, position));)
        if (entry->pool == pool && entry->key.source_identity == key->source_identity &&
            entry->key.destination_identity == key->destination_identity &&
            address_equal(&entry->key.next_hop, &key->next_hop))
            return entry;
    return NULL;
}

static void remove_entry(struct pool_entry *entry)
{
    ev_timer_stop(worker_loop(), &entry->idle);
    hash_index_remove(&entries, hash_of(entry->pool, &entry->key), entry);
    for (size_t i = 0; i < entry->alternative_count; i++)
        name_unref(entry->alternatives[i]);
    name_unref(entry->key.source_identity);
    name_unref(entry->key.destination_identity);
    free(entry);
}

static void answer_first(struct pool_entry *entry, struct tunnel *tunnel, enum reason reason,
                         const char *cause)
{
    struct pool_request *request = TAILQ_FIRST(&entry->waiting);
    pool_cancel(request);
    request->done(request, tunnel, reason, cause);
}

static void on_idle(void *owner, UNUSED struct tunnel *tunnel)
{
    worker_start_timer(&((struct pool_entry *)owner)->idle, settings.pool_idle_timeout_ms);
}

static void on_idle_timeout(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct tunnel *tunnel = CONTAINER_OF(timer, struct pool_entry, idle)->tunnel;
    if (h2_view(tunnel->h2).stream_count > 0 || tunnel_view(tunnel).is_retired)
        return;
    tunnel_log(tunnel, "tunnel evicted");
    h2_retire(tunnel->h2);
}

/* Each waiter may expect another identity, so the peer is compared for each. Once the peer's limit
 * is known, those that did not fit ask again, and so dial another tunnel. */
static void on_room(void *owner, struct tunnel *tunnel)
{
    struct pool_entry *entry = owner;
    while (!TAILQ_EMPTY(&entry->waiting) && tunnel_has_room(tunnel)) {
        if (tls_peer_is(tunnel->tls, TAILQ_FIRST(&entry->waiting)->expected))
            answer_first(entry, tunnel, REASON_NONE, NULL);
        else
            answer_first(entry, NULL, REASON_WRONG_IDENTITY, "the peer has the wrong identity");
    }
    struct h2_view session = h2_view(tunnel->h2);
    if (!session.is_settled)
        return;
    /* Asking again would dial for ever if no tunnel to this peer takes a stream. */
    bool useless =
        !entry->is_withdrawn && (session.peer_most_streams == 0 || session.highest_stream_id == 0);
    if (useless && !TAILQ_EMPTY(&entry->waiting))
        h2_retire(tunnel->h2);
    while (!TAILQ_EMPTY(&entry->waiting))
        answer_first(entry, NULL, useless ? REASON_REFUSED_STREAM : REASON_NONE,
                     "the peer takes no streams");
    if (h2_view(tunnel->h2).stream_count == 0)
        on_idle(entry, tunnel);
}

static void on_closed(void *owner, UNUSED struct tunnel *tunnel, enum reason reason,
                      const char *cause)
{
    struct pool_entry *entry = owner;
    if (entry->is_withdrawn)
        reason = REASON_NONE;
    else if (reason == REASON_NONE)
        reason = REASON_REFUSED_STREAM;
    while (!TAILQ_EMPTY(&entry->waiting))
        answer_first(entry, NULL, reason, cause);
    remove_entry(entry);
}

static const struct tunnel_handler handler = {
    .on_room = on_room,
    .on_idle = on_idle,
    .on_closed = on_closed,
};

static struct pool_entry *add_entry(struct pool *pool, const struct pool_key *key,
                                    const struct expected_peer *expected, struct tunnel *tunnel)
{
    struct pool_entry *entry =
        calloc(1, sizeof *entry + expected->alternative_count * sizeof entry->alternatives[0]);
    if (!entry || !hash_index_add(&entries, hash_of(pool, key), entry)) {
        free(entry);
        return NULL;
    }
    entry->pool = pool;
    entry->key = (struct pool_key){name_ref(key->source_identity),
                                   name_ref(key->destination_identity), key->next_hop};
    entry->tunnel = tunnel;
    entry->alternative_count = expected->alternative_count;
    for (size_t i = 0; i < expected->alternative_count; i++)
        entry->alternatives[i] = name_ref(expected->alternatives[i]);
    TAILQ_INIT(&entry->waiting);
    ev_init(&entry->idle, on_idle_timeout);
    tunnel_set_owner(tunnel, &handler, entry);
    return entry;
}

struct tunnel *pool_checkout(struct pool *pool, const struct pool_key *key,
                             const struct expected_peer *expected)
{
    struct tunnel *oldest = NULL; /* so that the newest fall idle */
    const struct pool_entry *entry = NULL;
    for (size_t at = 0; (entry = next_entry(pool, key, &at));)
        if ((!oldest || entry->tunnel->id < oldest->id) && tunnel_has_room(entry->tunnel) &&
            tls_peer_is(entry->tunnel->tls, expected))
            oldest = entry->tunnel;
    if (oldest) {
        counters[COUNTER_POOL_HITS]++;
        tunnel_log(oldest, "tunnel reused");
    }
    return oldest;
}

static bool has_alternatives_of(const struct pool_entry *entry,
                                const struct expected_peer *expected)
{
    bool same = entry->alternative_count == expected->alternative_count;
    for (size_t i = 0; same && i < entry->alternative_count; i++)
        same = entry->alternatives[i] == expected->alternatives[i];
    return same;
}

static struct pool_entry *find_dial(struct pool *pool, const struct pool_key *key,
                                    const struct expected_peer *expected)
{
    struct pool_entry *entry = NULL;
    for (size_t at = 0; (entry = next_entry(pool, key, &at));)
        if (!h2_view(entry->tunnel->h2).is_settled && !tunnel_view(entry->tunnel).is_retired &&
            has_alternatives_of(entry, expected))
            break;
    return entry;
}

enum reason pool_wait(struct pool *pool, const struct pool_key *key,
                      const struct expected_peer *expected, const struct credential *credential,
                      struct pool_request *request, struct error *error)
{
    struct pool_entry *entry = find_dial(pool, key, expected);
    if (!entry) {
        int fd = socket_dial(pool->place, NULL, &key->next_hop, 0);
        if (fd < 0) {
            enum reason reason = errno == EMFILE ? REASON_OVERLOADED : REASON_CONNECT_FAILED;
            error_set(error, "connecting to %s: %s", address_text(&key->next_hop).text,
                      strerror(errno));
            return reason;
        }
        struct tunnel *tunnel =
            tunnel_connect(fd, &key->next_hop, tls_client_new(credential, expected), pool->tunnels);
        entry = tunnel ? add_entry(pool, key, expected, tunnel) : NULL;
        if (!entry) {
            if (tunnel)
                tunnel_fail(tunnel, REASON_OVERLOADED, "out of memory");
            error_set(error, "out of memory");
            return REASON_OVERLOADED;
        }
        counters[COUNTER_POOL_DIALS]++;
    }
    request->entry = entry;
    request->expected = expected;
    TAILQ_INSERT_TAIL(&entry->waiting, request, listed);
    return REASON_NONE;
}

void pool_cancel(struct pool_request *request)
{
    struct pool_entry *entry = request->entry;
    if (!entry)
        return;
    TAILQ_REMOVE(&entry->waiting, request, listed);
    request->entry = NULL;
    if (TAILQ_EMPTY(&entry->waiting) && entry->tunnel->state == TUNNEL_DIALING)
        tunnel_fail(entry->tunnel, REASON_STOPPED, "no longer needed");
}

void pool_withdraw(struct tunnel *tunnel)
{
    if (tunnel->handler == &handler)
        ((struct pool_entry *)tunnel->owner)->is_withdrawn = true;
}

bool pool_adopt(struct pool *pool, const struct pool_key *key, struct tunnel *tunnel)
{
    struct pool_entry *entry = add_entry(pool, key, &(struct expected_peer){0}, tunnel);
    if (entry)
        on_idle(entry, tunnel);
    return entry != NULL;
}

const struct pool_key *pool_key_of(const struct tunnel *tunnel)
{
    return tunnel->handler == &handler ? &((struct pool_entry *)tunnel->owner)->key : NULL;
}

bool pool_is_awaited(const struct tunnel *tunnel)
{
    return tunnel->handler == &handler &&
           !TAILQ_EMPTY(&((struct pool_entry *)tunnel->owner)->waiting);
}
