/* Keeps one copy of each distinct workload_traits. */
#include "base/hash_index.h"
#include "base/name.h"
#include "mesh/record_parts.h"

#include <pthread.h>

struct shared_traits {
    uint32_t references;
    uint32_t hash;
    struct workload_traits traits;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hash_index all_traits;

static uint32_t mix(uint32_t hash, const void *bytes, size_t length)
{
    return length ? hash * 31 + hash_bytes(bytes, length) : hash;
}

static uint32_t mix_text(uint32_t hash, const char *text)
{
    return mix(hash, text, strlen(text_or_empty(text)));
}

static uint32_t mix_gateway(uint32_t hash, const struct gateway *gateway)
{
    if (!gateway)
        return hash;
    hash = mix_text(mix_text(hash, gateway->scope), gateway->hostname);
    return mix(hash, &gateway->ip, sizeof gateway->ip);
}

static size_t ports_size(const struct port_map *ports)
{
    return ports->count * sizeof *ports->mappings;
}

/* Of the fields that vary most. same_traits decides. */
static uint32_t hash_traits(const struct workload_traits *traits)
{
    uint32_t hash = mix_text(mix_text(0, traits->service_account), traits->hostname);
    hash = mix_gateway(mix_gateway(hash, traits->waypoint), traits->network_gateway);
    for (size_t i = 0; i < traits->membership_count; i++) {
        const struct membership *membership = &traits->memberships[i];
        hash = mix_text(hash, membership->service_key);
        hash = mix(hash, membership->ports.mappings, ports_size(&membership->ports));
    }
    return hash;
}

static bool same_text(const char *a, const char *b)
{
    return strcmp(text_or_empty(a), text_or_empty(b)) == 0;
}

static bool same_gateway(const struct gateway *a, const struct gateway *b)
{
    if (!a || !b)
        return a == b;
    return same_text(a->scope, b->scope) && same_text(a->hostname, b->hostname) &&
           ip_equal(&a->ip, &b->ip) && a->port == b->port;
}

static bool same_membership(const struct membership *a, const struct membership *b)
{
    return same_text(a->service_key, b->service_key) && a->ports.count == b->ports.count &&
           (a->ports.count == 0 ||
            memcmp(a->ports.mappings, b->ports.mappings, ports_size(&a->ports)) == 0);
}

static bool same_traits(const struct workload_traits *a, const struct workload_traits *b)
{
    bool same = same_text(a->trust_domain, b->trust_domain) &&
                same_text(a->service_account, b->service_account) &&
                same_text(a->hostname, b->hostname) && same_gateway(a->waypoint, b->waypoint) &&
                same_gateway(a->network_gateway, b->network_gateway) &&
                a->application_tunnel == b->application_tunnel &&
                a->application_port == b->application_port &&
                a->native_tunnel == b->native_tunnel && a->host_network == b->host_network &&
                a->membership_count == b->membership_count;
    for (size_t i = 0; same && i < a->membership_count; i++)
        same = same_membership(&a->memberships[i], &b->memberships[i]);
    return same;
}

static void shared_free(struct shared_traits *shared)
{
    const struct workload_traits *traits = &shared->traits;
    name_unref(traits->trust_domain);
    name_unref(traits->service_account);
    name_unref(traits->hostname);
    gateways_release(traits->waypoint, 1);
    gateways_release(traits->network_gateway, 1);
    for (size_t i = 0; i < traits->membership_count; i++)
        name_unref(traits->memberships[i].service_key);
    free(shared);
}

static struct shared_traits *shared_add(const struct workload_traits *draft, uint32_t hash)
{
    size_t size = sizeof(struct shared_traits);
    size += draft->waypoint ? sizeof(struct gateway) : 0;
    size += draft->network_gateway ? sizeof(struct gateway) : 0;
    for (size_t i = 0; i < draft->membership_count; i++)
        size += sizeof(struct membership) + ports_size(&draft->memberships[i].ports);
    struct shared_traits *shared = malloc(size);
    if (!shared)
        return NULL;
    *shared = (struct shared_traits){.hash = hash, .traits = *draft};

    struct workload_traits *traits = &shared->traits;
    struct record_packer packer = {.next = (char *)(shared + 1)};
    traits->trust_domain = pack_name(&packer, draft->trust_domain);
    traits->service_account = pack_name(&packer, draft->service_account);
    traits->hostname = pack_name(&packer, draft->hostname);
    traits->waypoint = pack_gateways(&packer, draft->waypoint, 1);
    traits->network_gateway = pack_gateways(&packer, draft->network_gateway, 1);
    struct membership *memberships =
        pack_array(&packer, draft->memberships, draft->membership_count, sizeof *memberships);
    traits->memberships = memberships;
    for (size_t i = 0; i < draft->membership_count; i++) {
        struct port_map *ports = &memberships[i].ports;
        memberships[i].service_key = pack_name(&packer, memberships[i].service_key);
        ports->mappings = pack_array(&packer, ports->mappings, ports_size(ports), 1);
    }
    if (!packer.failed && hash_index_add(&all_traits, hash, shared))
        return shared;
    shared_free(shared);
    return NULL;
}

const struct workload_traits *traits_share(const struct workload_traits *draft)
{
    uint32_t hash = hash_traits(draft);
    pthread_mutex_lock(&lock);
    struct shared_traits *shared = NULL;
    HASH_INDEX_FOREACH (struct shared_traits, known, &all_traits, hash)
        shared = same_traits(&known->traits, draft) ? known : shared;
    if (!shared)
        shared = shared_add(draft, hash);
    if (shared)
        shared->references++;
    pthread_mutex_unlock(&lock);
    return shared ? &shared->traits : NULL;
}

void traits_unref(const struct workload_traits *traits)
{
    if (!traits)
        return;
    struct shared_traits *shared = CONTAINER_OF(traits, struct shared_traits, traits);
    pthread_mutex_lock(&lock);
    bool last = --shared->references == 0;
    if (last)
        hash_index_remove(&all_traits, shared->hash, shared);
    pthread_mutex_unlock(&lock);
    if (last)
        shared_free(shared);
}
