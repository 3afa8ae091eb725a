#include "dns/dns_cache.h"

#include "base/hash_index.h"
#include "dns/dns_ttl.h"

enum {
    MOST_ENTRIES = 256,
    MOST_BYTES = 128 * 1024,
    SWEEP_MS = 30000,
};

struct dns_cache_entry {
    TAILQ_ENTRY(dns_cache_entry) link;
    uint32_t hash;
    int64_t stored_ms;
    int64_t expiry_ms;
    size_t key_length;
    size_t reply_length;
    uint8_t bytes[]; /* the key, then the reply */
};

static void forget(struct dns_cache *cache, struct dns_cache_entry *entry)
{
    TAILQ_REMOVE(&cache->entries, entry, link);
    cache->count--;
    cache->bytes -= entry->key_length + entry->reply_length;
    free(entry);
}

static void forget_expired(struct dns_cache *cache, int64_t now_ms)
{
    for (struct dns_cache_entry *next, *each = TAILQ_FIRST(&cache->entries); each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (now_ms >= each->expiry_ms)
            forget(cache, each);
    }
}

static void on_sweep(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct dns_cache *cache = CONTAINER_OF(timer, struct dns_cache, sweep);
    forget_expired(cache, worker_now_ms());
    if (cache->count > 0)
        worker_start_timer(timer, SWEEP_MS);
}

void dns_cache_init(struct dns_cache *cache)
{
    *cache = (struct dns_cache){0};
    TAILQ_INIT(&cache->entries);
    ev_init(&cache->sweep, on_sweep);
}

void dns_cache_clear(struct dns_cache *cache)
{
    ev_timer_stop(worker_loop(), &cache->sweep);
    forget_expired(cache, INT64_MAX);
}

/* False for a question whose answer is never kept. A zone's serial is asked for to see it move. */
static bool make_key(const struct address *server, const struct dns_question *question,
                     struct buffer *key)
{
    if (question->is_foreign || question->has_own_options || question->type == ns_t_soa ||
        question->class != ns_c_in)
        return false;
    buffer_append(key, &server->ip, sizeof server->ip);
    dns_write_key(question, key);
    return !key->failed;
}

static struct dns_cache_entry *find_entry(const struct dns_cache *cache, const struct buffer *key)
{
    uint32_t hash = hash_bytes(key->data, key->length);
    struct dns_cache_entry *entry = NULL;
    TAILQ_FOREACH (entry, &cache->entries, link)
        if (entry->hash == hash && entry->key_length == key->length &&
            memcmp(entry->bytes, key->data, key->length) == 0)
            break;
    return entry;
}

static void keep(struct dns_cache *cache, const struct buffer *key, const uint8_t *reply,
                 size_t length)
{
    struct dns_cache_entry *entry = malloc(sizeof *entry + key->length + length);
    if (!entry)
        return;
    *entry = (struct dns_cache_entry){.hash = hash_bytes(key->data, key->length),
                                      .stored_ms = worker_now_ms(),
                                      .key_length = key->length,
                                      .reply_length = length};
    memcpy(mempcpy(entry->bytes, key->data, key->length), reply, length);
    uint32_t ttl_s = dns_ttl_prepare(entry->bytes + key->length, &entry->reply_length);
    if (ttl_s == 0) {
        free(entry);
        return;
    }
    entry->expiry_ms = entry->stored_ms + 1000 * (int64_t)ttl_s;
    struct dns_cache_entry *older = find_entry(cache, key);
    if (older)
        forget(cache, older);
    TAILQ_INSERT_HEAD(&cache->entries, entry, link);
    cache->count++;
    cache->bytes += entry->key_length + entry->reply_length;
    for (struct dns_cache_entry *last = TAILQ_LAST(&cache->entries, dns_cache_entries);
         cache->count > MOST_ENTRIES || cache->bytes > MOST_BYTES;) {
        struct dns_cache_entry *before = TAILQ_PREV(last, dns_cache_entries, link);
        forget(cache, last);
        last = before;
    }
    if (!ev_is_active(&cache->sweep))
        worker_start_timer(&cache->sweep, SWEEP_MS);
}

void dns_cache_add(struct dns_cache *cache, const struct address *server,
                   const struct dns_question *question, const uint8_t *reply, size_t length)
{
    struct buffer key = {0};
    if (length <= DNS_MOST_DATAGRAM && !dns_reply_is_failure(reply) && !dns_reply_is_cut(reply) &&
        make_key(server, question, &key))
        keep(cache, &key, reply, length);
    buffer_free(&key);
}

bool dns_cache_find(struct dns_cache *cache, const struct address *server,
                    const struct dns_question *question, struct buffer *out)
{
    struct buffer key = {0};
    struct dns_cache_entry *entry =
        make_key(server, question, &key) ? find_entry(cache, &key) : NULL;
    buffer_free(&key);
    if (!entry || worker_now_ms() >= entry->expiry_ms)
        return false;
    TAILQ_REMOVE(&cache->entries, entry, link);
    TAILQ_INSERT_HEAD(&cache->entries, entry, link);
    dns_write_forwarded(question, entry->bytes + entry->key_length, entry->reply_length, out);
    if (!out->failed)
        dns_ttl_age(out->data, out->length,
                    (uint32_t)((worker_now_ms() - entry->stored_ms) / 1000));
    return true;
}
