#include "identity/cert_store.h"

#include "base/hash_index.h"
#include "identity/revocation.h"
#include "telemetry/counters.h"

#include <openssl/mem.h>
#include <pthread.h>

struct entry {
    const struct credential *credential;
    bool failed;  /* the last fetch did */
    bool awaited; /* the source knows that a connection waits */
    bool withdrawn;
    const char *cure;
    char cause[400];
    char key[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hash_index entries;
static SLIST_HEAD(, cert_observer) observers;
static _Atomic uint64_t generation;

static struct entry *find(const char *key)
{
    return hash_index_find_text(&entries, key, offsetof(struct entry, key));
}

static struct entry *find_or_add(const char *key)
{
    return hash_index_intern(&entries, key, offsetof(struct entry, key));
}

#define EACH_OBSERVER(callback)                                                                    \
    for (const struct cert_observer *observer = SLIST_FIRST(&observers); observer;                 \
         observer = SLIST_NEXT(observer, listed))                                                  \
        if (observer->callback)

static void announce(void)
{
    EACH_OBSERVER (on_change)
        observer->on_change();
}

static void announce_entry(const char *key)
{
    EACH_OBSERVER (on_entry)
        observer->on_entry(key);
    announce();
}

static void announce_revocations(const struct pem_text *text)
{
    EACH_OBSERVER (on_revocations)
        observer->on_revocations(text);
    announce();
}

/* The observer that can fetch what is missing, or NULL. */
static const struct cert_observer *find_source(void)
{
    const struct cert_observer *observer = SLIST_FIRST(&observers);
    while (observer && !observer->on_demand)
        observer = SLIST_NEXT(observer, listed);
    return observer;
}

/* Unless the certificate is available, `error` gets a predicate that says why not. */
static enum cert_state entry_state(const struct entry *entry, int64_t wall_ms, struct error *error)
{
    if (entry->credential && wall_ms < credential_expiry_ms(entry->credential))
        return CERT_AVAILABLE;
    if (entry->credential) {
        error_set(error, "has expired%s%s", entry->failed ? ", and renewing it failed: " : "",
                  entry->failed ? entry->cause : "");
        return CERT_UNAVAILABLE;
    }
    if (entry->failed) {
        error_set(error, "could not be fetched: %s", entry->cause);
        return CERT_UNAVAILABLE;
    }
    error_set(error, "has not arrived from the CA");
    return CERT_PENDING;
}

enum cert_state cert_store_get(const char *key, int64_t wall_ms, const struct credential **out,
                               struct error *error)
{
    struct error cause;
    enum cert_state state = CERT_UNAVAILABLE;
    const struct cert_observer *source = find_source();
    pthread_mutex_lock(&lock);
    struct entry *entry = source ? find_or_add(key) : find(key);
    if (entry)
        state = entry_state(entry, wall_ms, &cause);
    else
        error_set(&cause, "%s", source ? "did not fit in memory" : "is not configured");
    if (state == CERT_AVAILABLE)
        *out = credential_ref(entry->credential);
    bool ask = state == CERT_PENDING && source && !entry->awaited;
    if (ask)
        entry->awaited = true;
    pthread_mutex_unlock(&lock);

    if (ask && !source->on_demand(key)) {
        pthread_mutex_lock(&lock);
        entry = find(key);
        if (entry)
            entry->awaited = false; /* the next caller asks again */
        pthread_mutex_unlock(&lock);
    }
    if (state != CERT_AVAILABLE)
        error_set(error, "the certificate for %s %s", key, cause.text);
    return state;
}

const struct credential *cert_store_peek(const char *key)
{
    pthread_mutex_lock(&lock);
    const struct entry *entry = find(key);
    const struct credential *credential =
        entry && entry->credential ? credential_ref(entry->credential) : NULL;
    pthread_mutex_unlock(&lock);
    return credential;
}

bool cert_store_is_withdrawn(const char *key)
{
    pthread_mutex_lock(&lock);
    const struct entry *entry = find(key);
    bool withdrawn = entry && entry->withdrawn;
    pthread_mutex_unlock(&lock);
    return withdrawn;
}

uint64_t cert_store_generation(void)
{
    return generation;
}

void cert_store_observe(struct cert_observer *observer)
{
    SLIST_INSERT_HEAD(&observers, observer, listed);
}

bool cert_store_put(const char *key, const struct credential *credential)
{
    const struct credential *old = NULL;
    pthread_mutex_lock(&lock);
    struct entry *entry = find_or_add(key);
    if (entry) {
        old = entry->credential;
        entry->credential = credential_ref(credential);
        entry->failed = entry->withdrawn = false;
        generation++;
    }
    pthread_mutex_unlock(&lock);
    credential_unref(old);
    announce_entry(key);
    return entry;
}

void cert_store_remove(const char *key)
{
    pthread_mutex_lock(&lock);
    struct entry *entry = find(key);
    if (entry)
        hash_index_remove(&entries, hash_text(key), entry);
    pthread_mutex_unlock(&lock);
    if (!entry)
        return;
    credential_unref(entry->credential);
    free(entry);
    generation++;
    announce_entry(key);
}

bool cert_store_set_pending(const char *key)
{
    pthread_mutex_lock(&lock);
    bool is_new = !find(key);
    bool ok = find_or_add(key);
    pthread_mutex_unlock(&lock);
    if (ok && is_new)
        EACH_OBSERVER (on_entry)
            observer->on_entry(key);
    return ok;
}

void cert_store_set_failed(const char *key, const char *cause, const char *cure)
{
    counters[COUNTER_CERTIFICATE_FAILURES]++;
    pthread_mutex_lock(&lock);
    struct entry *entry = find(key);
    if (entry) {
        entry->failed = true;
        entry->cure = cure;
        OPENSSL_strlcpy(entry->cause, cause, sizeof entry->cause);
    }
    pthread_mutex_unlock(&lock);
    announce_entry(key);
}

void cert_store_withdraw(const char *key, const char *cause, const char *cure)
{
    const struct credential *old = NULL;
    pthread_mutex_lock(&lock);
    struct entry *entry = find(key);
    if (entry && !entry->withdrawn) {
        old = entry->credential;
        entry->credential = NULL;
        entry->withdrawn = true;
        generation++;
    }
    pthread_mutex_unlock(&lock);
    credential_unref(old);
    cert_store_set_failed(key, cause, cure);
}

void cert_store_swap_bundles(struct bundles *bundles)
{
    bundles_swap_shared(bundles);
    generation++;
    EACH_OBSERVER (on_bundles)
        observer->on_bundles();
    announce();
}

bool cert_store_set_revocations(const struct pem_text *text, struct error *error)
{
    if (!revocation_replace(text, error))
        return false;
    announce_revocations(text);
    return true;
}

bool cert_store_inherit_revocations(const ProtobufCBinaryData *files, size_t count,
                                    struct error *error)
{
    bool restored = revocation_restore(files, count, error);
    announce_revocations(NULL);
    return restored;
}

bool cert_store_export(const char *key, struct cert_entry *out)
{
    pthread_mutex_lock(&lock);
    const struct entry *entry = find(key);
    if (entry)
        *out = (struct cert_entry){entry->credential, entry->failed, entry->withdrawn, entry->cure,
                                   entry->cause};
    pthread_mutex_unlock(&lock);
    return entry;
}

bool cert_store_import(const char *key, const struct cert_entry *given)
{
    const struct credential *old = NULL;
    pthread_mutex_lock(&lock);
    struct entry *entry = find_or_add(key);
    if (entry) {
        old = entry->credential;
        generation += old != given->credential || entry->withdrawn != given->withdrawn;
        entry->credential = given->credential ? credential_ref(given->credential) : NULL;
        entry->failed = given->failed;
        entry->withdrawn = given->withdrawn;
        entry->cure = given->cure;
        OPENSSL_strlcpy(entry->cause, given->cause, sizeof entry->cause);
    }
    pthread_mutex_unlock(&lock);
    credential_unref(old);
    announce_entry(key);
    return entry;
}

static int compare_keys(const void *one, const void *other)
{
    return strcmp((*(struct entry *const *)one)->key, (*(struct entry *const *)other)->key);
}

/* Copies of the entries, each with its own reference. `count` tells how many there are, and the
 * result whether that is all. */
static bool copy_entries(struct entry ***copies, size_t *count)
{
    pthread_mutex_lock(&lock);
    size_t total = entries.count;
    *copies = calloc(total + 1, sizeof(struct entry *));
    const struct entry *entry = NULL;
    for (size_t at = 0; *copies && (entry = hash_index_each(&entries, &at));) {
        struct entry *copy = malloc(sizeof *entry + strlen(entry->key) + 1);
        if (!copy)
            break;
        memcpy(copy, entry, offsetof(struct entry, key) + strlen(entry->key) + 1);
        if (copy->credential)
            credential_ref(copy->credential);
        (*copies)[(*count)++] = copy;
    }
    pthread_mutex_unlock(&lock);
    return *copies && *count == total;
}

bool cert_store_list(int64_t wall_ms,
                     bool (*visit)(const struct cert_listing *listing, void *argument),
                     void *argument)
{
    struct entry **copies;
    size_t count = 0;
    bool ok = copy_entries(&copies, &count);
    if (ok)
        qsort(copies, count, sizeof(struct entry *), compare_keys);
    for (size_t i = 0; i < count; i++) {
        struct error cause;
        struct cert_listing listing = {
            .key = copies[i]->key,
            .state = entry_state(copies[i], wall_ms, &cause),
            .failure = copies[i]->failed ? copies[i]->cause : NULL,
            .cure = copies[i]->failed ? copies[i]->cure : NULL,
            .credential = copies[i]->credential,
        };
        listing.cause = listing.state == CERT_UNAVAILABLE ? cause.text : NULL;
        ok = ok && visit(&listing, argument);
        credential_unref(copies[i]->credential);
        free(copies[i]);
    }
    free(copies);
    return ok;
}
