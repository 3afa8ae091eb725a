#include "tunnel/pool.h"

#include "base/hash_index.h"
#include "base/name.h"
#include "io/socket_dial.h"
#include "settings/settings.h"
#include "telemetry/counters.h"
#include "tunnel/churn.h"
#include "tunnel/internal.h"

enum {
    LANE_STREAMS = 8, /* fewer are not worth a tunnel of their own */
    BULK_LASTS_MS = 200,
    SPARE_PATIENCE_MS = 10,
    SPARE_FAILURE_MEMORY_MS = 10000,
    /* From here on new flows are shared among the workers, and fewer tunnels batch better. */
    NO_SPARES_FROM_LOAD = 70,
};

struct pool_entry {
    const struct pool *pool;
    struct pool_key key;
    struct tunnel *tunnel;
    bool is_withdrawn;
    enum {
        DIAL_NEEDED,
        DIAL_SPARE,      /* those who wait for it have another tunnel to go to */
        DIAL_SLOW_SPARE, /* they have gone to it */
    } dial;
    int64_t no_spares_until_ms;
    struct churn churn;
    size_t waiting_count;
    TAILQ_HEAD(, pool_request) waiting;
    ev_timer idle; /* before a spare is open, its callers' patience */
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

static void send_back(struct pool_entry *spare)
{
    spare->dial = DIAL_SLOW_SPARE;
    /* By count, since one whose other tunnel has gone comes to wait here again. */
    for (size_t left = spare->waiting_count; left > 0 && !TAILQ_EMPTY(&spare->waiting); left--)
        answer_first(spare, NULL, REASON_NONE, NULL);
}

static void on_idle_timeout(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct pool_entry *entry = CONTAINER_OF(timer, struct pool_entry, idle);
    struct tunnel *tunnel = entry->tunnel;
    if (entry->dial == DIAL_SPARE && tunnel->state != TUNNEL_OPEN) {
        send_back(entry);
        return;
    }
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
    if (entry->dial == DIAL_SPARE)
        ev_timer_stop(worker_loop(), &entry->idle);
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
        !entry->is_withdrawn && (session.peer_most_streams == 0 || session.opened_streams == 0);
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
    if (entry->dial != DIAL_NEEDED && !h2_view(entry->tunnel->h2).is_settled) {
        struct pool_entry *other = NULL;
        for (size_t at = 0; (other = next_entry(entry->pool, &entry->key, &at));)
            other->no_spares_until_ms = worker_now_ms() + SPARE_FAILURE_MEMORY_MS;
    }
    if (entry->is_withdrawn || entry->dial == DIAL_SPARE)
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

static bool has_alternatives_of(const struct pool_entry *entry,
                                const struct expected_peer *expected)
{
    bool same = entry->alternative_count == expected->alternative_count;
    for (size_t i = 0; same && i < entry->alternative_count; i++)
        same = entry->alternatives[i] == expected->alternatives[i];
    return same;
}

static bool carries_bulk(const struct tunnel *tunnel)
{
    return tunnel->bulk_ms != 0 && worker_now_ms() - tunnel->bulk_ms < BULK_LASTS_MS;
}

/* A tunnel with room, as a new flow finds it. */
struct lane {
    struct pool_entry *entry; /* NULL for none */
    size_t crowd;             /* 0 for all that are under a lane's worth, which count as equal */
    bool is_filled;
};

static struct lane weigh(struct pool_entry *entry, bool spreads)
{
    struct h2_view session = h2_view(entry->tunnel->h2);
    churn_measure(&entry->churn, session.opened_streams, (int64_t)session.stream_count,
                  worker_now_ms());
    bool is_crowded =
        spreads && session.stream_count >= LANE_STREAMS && !churn_is_fast(&entry->churn);
    bool has_bulk = carries_bulk(entry->tunnel);
    size_t crowd =
        (has_bulk ? settings.pool_max_streams : 0) + (is_crowded ? session.stream_count : 0);
    return (struct lane){entry, crowd, is_crowded && !has_bulk};
}

/* Of equals the oldest is taken, so that the newest fall idle. */
static struct lane better_of(struct lane best, struct lane other)
{
    bool stays =
        best.entry && (best.crowd == other.crowd ? best.entry->tunnel->id < other.entry->tunnel->id
                                                 : best.crowd < other.crowd);
    return stays ? best : other;
}

/* A key's tunnels, as one caller sees them. */
struct lanes {
    struct lane open;        /* the best with room */
    struct pool_entry *dial; /* the one under way that the fewest wait for, or NULL */
    size_t count;
    bool may_add;
};

static bool is_spreading(void)
{
    return workers_count() > 1 && worker_load(worker_self()) < NO_SPARES_FROM_LOAD;
}

static struct lanes survey(struct pool *pool, const struct pool_key *key,
                           const struct expected_peer *expected, bool spreads)
{
    struct lanes lanes = {.may_add = true};
    struct lane best_filled = {0};
    size_t filled_count = 0;
    struct pool_entry *entry = NULL;
    for (size_t at = 0; (entry = next_entry(pool, key, &at));) {
        struct tunnel *tunnel = entry->tunnel;
        if (tunnel_view(tunnel).is_retired)
            continue;
        lanes.count++;
        lanes.may_add &= worker_now_ms() >= entry->no_spares_until_ms;
        if (tunnel_has_room(tunnel) && tls_peer_is(tunnel->tls, expected)) {
            struct lane lane = weigh(entry, spreads);
            lanes.open = better_of(lanes.open, lane);
            filled_count += lane.is_filled;
            if (lane.is_filled)
                best_filled = better_of(best_filled, lane);
        } else if (!h2_view(tunnel->h2).is_settled && has_alternatives_of(entry, expected) &&
                   (!lanes.dial || entry->waiting_count < lanes.dial->waiting_count)) {
            lanes.dial = entry;
        }
    }
    lanes.may_add &= lanes.count < workers_count();
    /* A past burst may have left many tunnels. More lanes than workers would only batch less. */
    if (filled_count >= workers_count())
        lanes.open = best_filled;
    return lanes;
}

struct tunnel *pool_find(struct pool *pool, const struct pool_key *key,
                         const struct expected_peer *expected, bool *wants_spare)
{
    struct lanes lanes = survey(pool, key, expected, is_spreading());
    size_t crowd = lanes.open.crowd;
    const struct pool_entry *dial = lanes.dial;
    *wants_spare = crowd > 0 && (!dial || dial->dial == DIAL_SPARE) &&
                   (lanes.may_add || (dial && dial->waiting_count < crowd));
    return lanes.open.entry ? lanes.open.entry->tunnel : NULL;
}

void pool_note_reuse(struct tunnel *tunnel)
{
    counters[COUNTER_POOL_HITS]++;
    tunnel_log(tunnel, "tunnel reused");
}

enum reason pool_wait(struct pool *pool, const struct pool_key *key,
                      const struct expected_peer *expected, const struct credential *credential,
                      struct pool_request *request, struct error *error)
{
    bool spreads = is_spreading();
    struct lanes lanes = survey(pool, key, expected, spreads);
    struct pool_entry *entry = lanes.dial;
    /* A burst would be over before one handshake after another had spread it. */
    if (!entry || (spreads && lanes.may_add && entry->waiting_count >= LANE_STREAMS)) {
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
        if (lanes.open.entry) {
            entry->dial = DIAL_SPARE;
            worker_start_timer(&entry->idle, SPARE_PATIENCE_MS);
        }
    }
    if (entry->dial == DIAL_SLOW_SPARE)
        entry->dial = DIAL_NEEDED; /* this caller has found no other */
    entry->waiting_count++;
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
    entry->waiting_count--;
    request->entry = NULL;
    if (entry->waiting_count == 0 && entry->dial == DIAL_NEEDED &&
        entry->tunnel->state == TUNNEL_DIALING)
        tunnel_fail(entry->tunnel, REASON_STOPPED, "no longer needed");
}

void pool_withdraw(struct tunnel *tunnel)
{
    if (tunnel->handler == &handler)
        ((struct pool_entry *)tunnel->owner)->is_withdrawn = true;
}

void pool_release(struct tunnel *tunnel)
{
    if (tunnel->handler != &handler)
        return;
    assert(!pool_is_awaited(tunnel));
    remove_entry(tunnel->owner);
    tunnel_set_owner(tunnel, NULL, NULL);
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
