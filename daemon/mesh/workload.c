#include "base/clock.h"
#include "base/name.h"
#include "mesh/identity.h"
#include "mesh/record_parts.h"

static void pack_labels(struct record_packer *packer, const struct workload_labels *labels,
                        struct workload_labels *out)
{
    out->name = pack_name(packer, labels->name);
    out->namespace = pack_name(packer, labels->namespace);
    out->identity = pack_name(packer, labels->identity);
    out->workload_name = pack_name(packer, labels->workload_name);
    out->canonical_name = pack_name(packer, labels->canonical_name);
    out->canonical_revision = pack_name(packer, labels->canonical_revision);
    out->cluster = pack_name(packer, labels->cluster);
    out->region = pack_name(packer, labels->region);
    out->zone = pack_name(packer, labels->zone);
    out->type = labels->type;
}

static bool check_limits(const struct workload_draft *draft, struct error *error)
{
    if (draft->ip_count > WORKLOAD_MOST_IPS)
        return error_set(error, "more than %d addresses", WORKLOAD_MOST_IPS);
    if (draft->policy_count > WORKLOAD_MOST_POLICIES)
        return error_set(error, "more than %d policies", WORKLOAD_MOST_POLICIES);
    return true;
}

struct record *workload_new(struct record_label label, const struct workload_draft *draft,
                            struct error *error)
{
    if (!check_limits(draft, error))
        return NULL;
    struct workload_labels labels = draft->labels;
    char identity[IDENTITY_MOST_BYTES + 1];
    if (!labels.identity) {
        labels.identity = identity;
        if (snprintf(identity, sizeof identity, IDENTITY_SCHEME "%s/ns/%s/sa/%s",
                     text_or_empty(draft->traits.trust_domain), text_or_empty(labels.namespace),
                     text_or_empty(draft->traits.service_account)) > IDENTITY_MOST_BYTES) {
            error_set(error, "its identity is longer than %d bytes", IDENTITY_MOST_BYTES);
            return NULL;
        }
    }

    struct record_packer packer = {0};
    struct workload *workload =
        record_allocate(RECORD_WORKLOAD, label,
                        sizeof *workload + draft->ip_count * sizeof(struct ip) +
                            draft->policy_count * sizeof(struct listed_policy));
    if (!workload)
        return record_finish(NULL, &packer, error);
    packer.next = (char *)workload->ips;
    pack_labels(&packer, &labels, &workload->labels);
    workload->network = pack_name(&packer, draft->network);
    workload->node = pack_name(&packer, draft->node);
    workload->subzone = pack_name(&packer, draft->subzone);
    workload->traits = traits_share(&draft->traits);
    packer.failed |= !workload->traits;
    workload->capacity = draft->capacity;
    workload->hbone = draft->hbone;
    workload->unhealthy = draft->unhealthy;
    workload->is_locked_out = draft->is_locked_out;
    workload->is_stand_in = draft->is_stand_in;
    workload->ip_count = (uint8_t)draft->ip_count;
    pack_array(&packer, draft->ips, draft->ip_count, sizeof(struct ip));
    workload->policy_count = (uint16_t)draft->policy_count;
    workload->policies = pack_array(&packer, NULL, draft->policy_count, sizeof *workload->policies);
    for (size_t i = 0; i < draft->policy_count; i++) {
        workload->policies[i].key = pack_name(&packer, draft->policies[i]);
        workload->policies[i].since_ms = clock_monotonic_ms();
    }
    return record_finish(&workload->record, &packer, error);
}

void workload_release(const struct workload *workload)
{
    const struct workload_labels *labels = &workload->labels;
    const char *names[] = {
        labels->name,           labels->namespace,          labels->identity, labels->workload_name,
        labels->canonical_name, labels->canonical_revision, labels->cluster,  labels->region,
        labels->zone,           workload->network,          workload->node,   workload->subzone};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        name_unref(names[i]);
    for (size_t i = 0; i < workload->policy_count; i++)
        name_unref(workload->policies[i].key);
    traits_unref(workload->traits);
}

const struct workload *workload_from_labels(const struct workload_labels *labels)
{
    struct workload_draft draft = {.labels = *labels};
    draft.labels.identity = text_or_empty(labels->identity);
    struct error ignored;
    return (const struct workload *)workload_new((struct record_label){0}, &draft, &ignored);
}

const struct workload *workload_ref(const struct workload *workload)
{
    return (const struct workload *)record_ref((const struct record *)workload);
}

void workload_unref(const struct workload *workload)
{
    record_unref((const struct record *)workload);
}

bool workload_has_ip(const struct workload *workload, const struct ip *ip)
{
    for (size_t i = 0; i < workload->ip_count; i++)
        if (ip_equal(&workload->ips[i], ip))
            return true;
    return false;
}

const struct ip *workload_first_ip(const struct workload *workload, bool v4)
{
    for (size_t i = 0; i < workload->ip_count; i++)
        if (ip_is_v4(&workload->ips[i]) == v4)
            return &workload->ips[i];
    return NULL;
}

const struct membership *workload_membership(const struct workload *workload,
                                             const struct service *service)
{
    const struct workload_traits *traits = workload->traits;
    for (size_t i = 0; i < traits->membership_count; i++)
        if (strcmp(traits->memberships[i].service_key, service->record.key) == 0)
            return &traits->memberships[i];
    return NULL;
}

uint16_t workload_target_port(const struct workload *workload, const struct service *service,
                              uint16_t service_port)
{
    const struct membership *membership = workload_membership(workload, service);
    const struct port_mapping *mapping =
        membership ? port_map_find(&membership->ports, service_port) : NULL;
    if (!mapping || mapping->target_port == 0)
        mapping = port_map_find(&service->ports, service_port);
    return mapping ? mapping->target_port : 0;
}
