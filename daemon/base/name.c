#include "base/name.h"

#include "base/hash_index.h"

#include <pthread.h>
#include <stdatomic.h>

struct name {
    atomic_uint references;
    char text[];
};

/* A count reaches 0 only under the lock, so name_intern never finds a dying name. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hash_index names;

/* Most fields of most records are empty, so that name is not counted. */
static const char empty[] = "";

const char *name_intern(const char *text)
{
    if (!*text)
        return empty;
    pthread_mutex_lock(&lock);
    struct name *name = hash_index_intern(&names, text, offsetof(struct name, text));
    if (name)
        atomic_fetch_add_explicit(&name->references, 1, memory_order_relaxed);
    pthread_mutex_unlock(&lock);
    return name ? name->text : NULL;
}

const char *name_ref(const char *name)
{
    if (name && *name) {
        struct name *entry = CONTAINER_OF(name, struct name, text);
        atomic_fetch_add_explicit(&entry->references, 1, memory_order_relaxed);
    }
    return name;
}

void name_unref(const char *name)
{
    if (!name || !*name)
        return;
    struct name *entry = CONTAINER_OF(name, struct name, text);
    /* Only the last reference needs the lock. */
    unsigned count = atomic_load_explicit(&entry->references, memory_order_relaxed);
    while (count > 1)
        if (atomic_compare_exchange_weak(&entry->references, &count, count - 1))
            return;
    uint32_t hash = hash_text(name);
    pthread_mutex_lock(&lock);
    bool last = atomic_fetch_sub(&entry->references, 1) == 1;
    if (last)
        hash_index_remove(&names, hash, entry);
    pthread_mutex_unlock(&lock);
    if (last)
        free(entry);
}

bool name_is_called(const char *text, const char *namespace, const char *name)
{
    size_t length = strlen(namespace);
    bool qualified = strncmp(text, namespace, length) == 0 && text[length] == '/';
    return strcmp(qualified ? text + length + 1 : text, name) == 0;
}
