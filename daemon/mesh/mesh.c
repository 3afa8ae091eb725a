#include "mesh/endpoints.h"
#include "mesh/store.h"

#include <pthread.h>
#include <strings.h>

static struct mesh the_mesh;

/* A waiting writer holds back new readers. Those then go before its next turn, as there is only one
 * writer. So neither side starves. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

const struct mesh *mesh_lock(void)
{
    pthread_rwlock_rdlock(&lock);
    return &the_mesh;
}

void store_lock_for_writing(void)
{
    pthread_rwlock_wrlock(&lock);
}

void mesh_unlock(void)
{
    pthread_rwlock_unlock(&lock);
}

struct mesh *store_for_writer(void)
{
    return &the_mesh;
}

void mesh_configure(const struct mesh_options *options)
{
    the_mesh.options = *options;
}

const struct mesh_options *mesh_options(const struct mesh *mesh)
{
    return &mesh->options;
}

enum egress_mode mesh_egress(const struct mesh *mesh)
{
    return mesh->egress;
}

void mesh_observe(struct mesh_observer *observer)
{
    SLIST_INSERT_HEAD(&the_mesh.observers, observer, listed);
}

bool mesh_demand(const char *resource)
{
    bool is_awaited = false;
    EACH_OBSERVER (&the_mesh, on_demand)
        is_awaited |= observer->on_demand(resource);
    return is_awaited;
}

bool mesh_is_on_demand(const struct mesh *mesh)
{
    EACH_OBSERVER (mesh, on_demand)
        return true;
    return false;
}

uint64_t mesh_policy_generation(const struct mesh *mesh)
{
    return mesh->policy_generation;
}

static bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

const struct record *mesh_find_record(const struct mesh *mesh, enum record_kind kind,
                                      enum record_origin origin, const char *key)
{
    HASH_INDEX_FOREACH (const struct record, record, &mesh->by_key[kind], hash_text(key))
        if (record->origin == origin && same(record->key, key))
            return record;
    return NULL;
}

const struct record *mesh_next_record(const struct mesh *mesh, enum record_kind kind,
                                      size_t *position)
{
    return hash_index_each(&mesh->by_key[kind], position);
}

/* A pod's record outlasts its IP, as unhealthy. Health yields to the protocol, or a stale record
 * could send plaintext to a mesh pod that is not ready yet. */
static int workload_rank(const struct workload *workload)
{
    bool is_pod = strstr(workload->record.key, "//Pod/") != NULL;
    /* One bit each, in falling order of weight. */
    return is_pod << 3 | workload->hbone << 2 | !workload->unhealthy << 1 |
           (workload->record.origin == ORIGIN_XDS);
}

static const struct workload *better_workload(const struct workload *best,
                                              const struct workload *other)
{
    if (!best)
        return other;
    int lead = workload_rank(other) - workload_rank(best);
    return lead > 0 || (lead == 0 && other->arrival > best->arrival) ? other : best;
}

bool mesh_is_synced(const struct mesh *mesh)
{
    return mesh->is_synced;
}

bool mesh_awaits_first_sync(const struct mesh *mesh)
{
    return mesh->options.has_control_plane && !mesh->is_synced;
}

const struct workload *mesh_find_local(const struct mesh *mesh, const char *name,
                                       const char *namespace, const char *service_account)
{
    const struct workload *best = NULL;
    HASH_INDEX_FOREACH (const struct workload, workload, &mesh->local_workloads_by_name,
                        hash_text(name)) {
        if (same(workload->labels.name, name) && same(workload->labels.namespace, namespace) &&
            same(workload->traits->service_account, service_account))
            best = better_workload(best, workload);
    }
    return best;
}

const struct workload *mesh_next_local(const struct mesh *mesh, size_t *position)
{
    return hash_index_each(&mesh->local_workloads_by_name, position);
}

const struct workload *mesh_find_workload(const struct mesh *mesh, const char *network,
                                          const struct ip *ip)
{
    struct cidr host = cidr_of_host(ip);
    const struct workload *best = NULL;
    HASH_INDEX_FOREACH (const struct workload, workload, &mesh->workloads_by_ip,
                        store_hash_range(network, &host)) {
        if (same(workload->network, network) && workload_has_ip(workload, ip))
            best = better_workload(best, workload);
    }
    return best;
}

const struct workload *mesh_find_workload_named(const struct mesh *mesh, const char *namespace,
                                                const char *hostname)
{
    const struct workload *best = NULL;
    HASH_INDEX_FOREACH (const struct workload, workload, &mesh->workloads_by_hostname,
                        store_hash_hostname(hostname)) {
        if (same(workload->labels.namespace, namespace) &&
            strcasecmp(workload->traits->hostname, hostname) == 0)
            best = better_workload(best, workload);
    }
    return best;
}

/* Services that claim one address or hostname rank by these, in falling order of weight. */
enum {
    RANK_VIP = 1 << 11,
    RANK_OWN_NAMESPACE = 1 << 10,
    RANK_PER_PREFIX_BIT = 1 << 2,
    RANK_CANONICAL = 1 << 1,
    RANK_PREFERRED_NAMESPACE = 1,
};

struct service_contest {
    const char *namespace; /* the client's */
    const struct service *best;
    unsigned best_rank;
};

static void contend(struct service_contest *contest, const struct service *service, unsigned rank)
{
    bool own = same(service->namespace, contest->namespace);
    if (service->endpoints->service != service || (service->namespace_only && !own))
        return;
    rank += (own ? RANK_OWN_NAMESPACE : 0) + (service->canonical ? RANK_CANONICAL : 0);
    if (!contest->best || rank > contest->best_rank ||
        (rank == contest->best_rank && service->arrival < contest->best->arrival)) {
        contest->best = service;
        contest->best_rank = rank;
    }
}

static bool service_claims(const struct service *service, const char *network,
                           const struct cidr *range)
{
    for (size_t i = 0; i < service->address_count; i++) {
        const struct service_address *address = &service->addresses[i];
        if (address->range.length == range->length && cidr_contains(&address->range, &range->ip) &&
            same(address->network, network))
            return true;
    }
    return false;
}

const struct service *mesh_find_service(const struct mesh *mesh, const char *network,
                                        const struct ip *ip, const char *namespace)
{
    struct service_contest contest = {.namespace = namespace};
    const size_t *lengths_in_use = mesh->range_lengths[ip_is_v4(ip)];
    int host_length = cidr_of_host(ip).length;
    for (int length = host_length; length >= 0 && contest.best_rank < RANK_VIP; length--) {
        if (lengths_in_use[length] == 0)
            continue;
        struct cidr range = {*ip, (uint8_t)length};
        unsigned rank = length == host_length ? RANK_VIP : (unsigned)length * RANK_PER_PREFIX_BIT;
        HASH_INDEX_FOREACH (const struct service, service, &mesh->services_by_range,
                            store_hash_range(network, &range)) {
            if (service_claims(service, network, &range))
                contend(&contest, service, rank);
        }
    }
    return contest.best;
}

static bool service_has_vip(const struct service *service)
{
    for (size_t i = 0; i < service->address_count; i++)
        if (service_address_is_vip(&service->addresses[i]))
            return true;
    return false;
}

const struct service *mesh_find_service_named(const struct mesh *mesh,
                                              const struct hostname_query *query)
{
    struct service_contest contest = {.namespace = query->namespace};
    HASH_INDEX_FOREACH (const struct service, service, &mesh->services_by_hostname,
                        store_hash_hostname(query->hostname)) {
        if (strcasecmp(service->hostname, query->hostname) != 0 ||
            (query->needs_address && !service_has_vip(service)))
            continue;
        bool preferred =
            query->preferred_namespace && same(service->namespace, query->preferred_namespace);
        contend(&contest, service, preferred ? RANK_PREFERRED_NAMESPACE : 0);
    }
    return contest.best;
}

const struct service *mesh_find_service_by_key(const struct mesh *mesh, const char *key)
{
    const struct endpoints *endpoints = store_endpoints(mesh, key);
    return endpoints ? endpoints->service : NULL;
}

const struct cidr *mesh_ranges(const struct mesh *mesh, size_t *count)
{
    *count = mesh->range_count;
    return mesh->ranges;
}

const struct cidr *mesh_find_range(const struct mesh *mesh, const struct ip *ip)
{
    for (size_t i = 0; i < mesh->range_count; i++)
        if (cidr_contains(&mesh->ranges[i], ip))
            return &mesh->ranges[i];
    return NULL;
}
