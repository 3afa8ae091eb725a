#include "mirror/keys.h"

#include "io/worker.h"
#include "settings/settings.h"

#include <pthread.h>

struct key {
    LIST_ENTRY(key) listed;
    uint32_t number;
    const struct credential *credential;
    ev_timer retirement; /* active once it is retired */
    char store_key[];
};

/* As many as the node has pods. A search costs a small part of a signature. */
static LIST_HEAD(, key) keys;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for changes, and for other threads */

static void drop(struct key *key)
{
    ev_timer_stop(worker_loop(), &key->retirement);
    pthread_mutex_lock(&lock);
    LIST_REMOVE(key, listed);
    pthread_mutex_unlock(&lock);
    credential_unref(key->credential);
    free(key);
}

static void on_retirement(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    drop(CONTAINER_OF(timer, struct key, retirement));
}

static bool is_retired(const struct key *key)
{
    return ev_is_active(&key->retirement) || ev_is_pending(&key->retirement);
}

uint32_t keys_offer(const char *store_key, const struct credential *credential)
{
    static uint32_t last_number;
    struct key *key = NULL;
    LIST_FOREACH (key, &keys, listed)
        if (key->credential == credential && !is_retired(key) &&
            strcmp(key->store_key, store_key) == 0)
            return key->number;
    size_t size = strlen(store_key) + 1;
    if (!(key = calloc(1, sizeof *key + size)))
        return 0;
    key->number = ++last_number;
    key->credential = credential_ref(credential);
    memcpy(key->store_key, store_key, size);
    ev_init(&key->retirement, on_retirement);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&keys, key, listed);
    pthread_mutex_unlock(&lock);
    return key->number;
}

void keys_retire(const char *store_key, const struct credential *present, bool is_withdrawn)
{
    for (struct key *key = LIST_FIRST(&keys), *next = NULL; key; key = next) {
        next = LIST_NEXT(key, listed);
        if (key->credential == present || strcmp(key->store_key, store_key) != 0)
            continue;
        if (is_withdrawn)
            drop(key);
        else if (!is_retired(key))
            worker_start_timer(&key->retirement,
                               settings.connect_timeout_ms + settings.handshake_timeout_ms);
    }
}

const struct credential *keys_find(uint32_t number)
{
    pthread_mutex_lock(&lock);
    const struct key *key = LIST_FIRST(&keys);
    while (key && key->number != number)
        key = LIST_NEXT(key, listed);
    const struct credential *credential = key ? credential_ref(key->credential) : NULL;
    pthread_mutex_unlock(&lock);
    return credential;
}
