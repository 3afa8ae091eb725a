#include "proxy/tenant.h"

#include "base/hash_index.h"

#include <pthread.h>

struct tenant {
    const struct pod *pod;
    unsigned sites;
    struct budget_account accounts[]; /* by worker, each on a cache line of its own */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hash_index tenants;

static uint32_t hash_of(const struct pod *pod)
{
    return hash_bytes((const void *)&pod, sizeof(void *));
}

static struct tenant *find_or_add(const struct pod *pod)
{
    HASH_INDEX_FOREACH (struct tenant, tenant, &tenants, hash_of(pod))
        if (tenant->pod == pod)
            return tenant;
    size_t size = sizeof(struct tenant) + workers_count() * sizeof(struct budget_account);
    struct tenant *tenant = aligned_alloc(_Alignof(struct tenant), size);
    if (!tenant || !hash_index_add(&tenants, hash_of(pod), tenant)) {
        free(tenant);
        return NULL;
    }
    memset(tenant, 0, size);
    tenant->pod = pod;
    return tenant;
}

struct tenant *tenant_join(const struct pod *pod)
{
    pthread_mutex_lock(&lock);
    struct tenant *tenant = find_or_add(pod);
    if (tenant)
        tenant->sites++;
    pthread_mutex_unlock(&lock);
    return tenant;
}

void tenant_leave(struct tenant *tenant)
{
    if (!tenant)
        return;
    assert(tenant_account(tenant)->bytes == 0);
    pthread_mutex_lock(&lock);
    if (--tenant->sites == 0) {
        hash_index_remove(&tenants, hash_of(tenant->pod), tenant);
        free(tenant);
    }
    pthread_mutex_unlock(&lock);
}

struct budget_account *tenant_account(struct tenant *tenant)
{
    return &tenant->accounts[worker_index(worker_self())];
}

size_t tenant_held_bytes(const struct tenant *tenant)
{
    size_t bytes = 0;
    for (unsigned i = 0; i < workers_count(); i++)
        bytes += atomic_load_explicit(&tenant->accounts[i].bytes, memory_order_relaxed);
    return bytes;
}

bool tenant_is_heaviest(const struct tenant *tenant)
{
    size_t own = tenant_held_bytes(tenant);
    const struct tenant *other = NULL;
    pthread_mutex_lock(&lock);
    for (size_t at = 0; (other = hash_index_each(&tenants, &at));)
        if (other != tenant && tenant_held_bytes(other) > own)
            break;
    pthread_mutex_unlock(&lock);
    return !other;
}
