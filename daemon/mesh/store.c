#include "mesh/store.h"

#include "mesh/endpoints.h"

#include <ctype.h>

uint32_t store_hash_range(const char *network, const struct cidr *range)
{
    struct cidr masked = *range;
    size_t host_bits = (size_t)(cidr_of_host(&range->ip).length - range->length);
    size_t whole = host_bits / 8;
    memset(masked.ip.bytes + sizeof masked.ip - whole, 0, whole);
    if (host_bits % 8)
        masked.ip.bytes[sizeof masked.ip - whole - 1] &= (uint8_t)(0xff << host_bits % 8);
    return hash_bytes(&masked, sizeof masked) ^ (*network ? hash_text(network) : 0);
}

uint32_t store_hash_hostname(const char *hostname)
{
    char lower[256];
    size_t length = 0;
    for (; length < sizeof lower && hostname[length]; length++)
        lower[length] = (char)tolower((unsigned char)hostname[length]);
    return length ? hash_bytes(lower, length) : 0;
}

uint32_t store_hash_scope(enum policy_scope scope, const char *namespace)
{
    return scope == POLICY_GLOBAL ? 0 : hash_text(namespace);
}

struct endpoints *store_endpoints(const struct mesh *mesh, const char *key)
{
    HASH_INDEX_FOREACH (struct endpoints, endpoints, &mesh->endpoints_by_key, hash_text(key))
        if (strcmp(endpoints->key, key) == 0)
            return endpoints;
    return NULL;
}

static struct endpoints *make_endpoints(struct mesh *mesh, const char *key)
{
    struct endpoints *endpoints = store_endpoints(mesh, key);
    if (endpoints || !(endpoints = endpoints_new(key)))
        return endpoints;
    if (hash_index_add(&mesh->endpoints_by_key, hash_text(key), endpoints))
        return endpoints;
    endpoints_free(endpoints);
    return NULL;
}

static void drop_if_unused(struct mesh *mesh, struct endpoints *endpoints)
{
    if (endpoints->count == 0 && endpoints->service_count == 0) {
        hash_index_remove(&mesh->endpoints_by_key, hash_text(endpoints->key), endpoints);
        endpoints_free(endpoints);
    }
}

/* One list of a record's entries serves both directions. Removing what is absent is harmless, so
 * unlinking also undoes a link that failed half way. */
struct pass {
    struct mesh *mesh;
    struct record *record;
    bool linking;
    bool failed;
};

static void enter(struct pass *pass, struct hash_index *index, uint32_t hash)
{
    if (pass->linking)
        pass->failed |= !hash_index_add(index, hash, pass->record);
    else
        hash_index_remove(index, hash, pass->record);
}

static void enter_endpoint(struct pass *pass, const char *key, const struct workload *workload)
{
    struct endpoints *endpoints =
        pass->linking ? make_endpoints(pass->mesh, key) : store_endpoints(pass->mesh, key);
    if (pass->linking) {
        pass->failed |= !endpoints || !endpoints_add(endpoints, workload);
    } else if (endpoints) {
        endpoints_remove(endpoints, workload);
        drop_if_unused(pass->mesh, endpoints);
    }
}

static bool may_be_local(const struct workload *workload, const char *node_name)
{
    return !*node_name || strcmp(workload->node, node_name) == 0 ||
           (!*workload->node && workload->record.origin == ORIGIN_LOCAL);
}

static void enter_workload(struct pass *pass, const struct workload *workload)
{
    struct mesh *mesh = pass->mesh;
    const struct workload_traits *traits = workload->traits;
    for (size_t i = 0; !traits->host_network && i < workload->ip_count; i++) {
        struct cidr host = cidr_of_host(&workload->ips[i]);
        enter(pass, &mesh->workloads_by_ip, store_hash_range(workload->network, &host));
    }
    if (*traits->hostname)
        enter(pass, &mesh->workloads_by_hostname, store_hash_hostname(traits->hostname));
    if (may_be_local(workload, mesh->options.node_name))
        enter(pass, &mesh->local_workloads_by_name, hash_text(workload->labels.name));
    for (size_t i = 0; i < traits->membership_count; i++)
        enter_endpoint(pass, traits->memberships[i].service_key, workload);
}

static void enter_service(struct pass *pass, struct service *service)
{
    struct mesh *mesh = pass->mesh;
    enter(pass, &mesh->services_by_hostname, store_hash_hostname(service->hostname));
    for (size_t i = 0; i < service->address_count; i++) {
        const struct cidr *range = &service->addresses[i].range;
        enter(pass, &mesh->services_by_range,
              store_hash_range(service->addresses[i].network, range));
        size_t *count = &mesh->range_lengths[ip_is_v4(&range->ip)][range->length];
        *count = pass->linking ? *count + 1 : *count - 1;
    }

    const char *key = service->record.key;
    if (pass->linking) {
        service->endpoints = make_endpoints(mesh, key);
        pass->failed |= !service->endpoints;
    }
    struct endpoints *endpoints = service->endpoints;
    if (!endpoints)
        return;
    if (pass->linking) {
        endpoints->service_count++;
        if (!mesh->options.is_copy)
            service->arrival = endpoints->service ? endpoints->service->arrival : mesh->arrivals++;
    } else {
        endpoints->service_count--;
    }
    const struct record *in_force = mesh_find_record(mesh, RECORD_SERVICE, ORIGIN_XDS, key);
    if (!in_force)
        in_force = mesh_find_record(mesh, RECORD_SERVICE, ORIGIN_LOCAL, key);
    endpoints->service = (const struct service *)in_force;
    if (!pass->linking)
        drop_if_unused(mesh, endpoints);
}

static void enter_policy(struct pass *pass, const struct policy *policy)
{
    if (policy->scope != POLICY_SELECTOR)
        enter(pass, &pass->mesh->policies_by_scope,
              store_hash_scope(policy->scope, policy->namespace));
    pass->mesh->policy_generation++;
}

static bool run_pass(struct mesh *mesh, struct record *record, bool linking)
{
    struct pass pass = {mesh, record, linking, false};
    enter(&pass, &mesh->by_key[record->kind], hash_text(record->key));
    if (record->kind == RECORD_WORKLOAD)
        enter_workload(&pass, (struct workload *)record);
    else if (record->kind == RECORD_SERVICE)
        enter_service(&pass, (struct service *)record);
    else
        enter_policy(&pass, (struct policy *)record);
    record->held = linking;
    return !pass.failed;
}

bool store_link(struct mesh *mesh, struct record *record)
{
    if (run_pass(mesh, record, true))
        return true;
    store_unlink(mesh, record);
    return false;
}

void store_unlink(struct mesh *mesh, struct record *record)
{
    run_pass(mesh, record, false);
}
