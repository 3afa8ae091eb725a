#include "mesh/record_copy.h"

#include "mesh/authz/policy.h"
#include "mesh/draft.h"

static void copy_gateway(struct codec *codec, const struct gateway *gateway)
{
    codec_text(codec, &gateway->scope);
    codec_text(codec, &gateway->hostname);
    CODEC_VALUE(codec, gateway->ip);
    CODEC_VALUE(codec, gateway->port);
    CODEC_VALUE(codec, gateway->weight);
}

static void copy_optional_gateway(struct codec *codec, const struct gateway *const *gateway)
{
    size_t count = *gateway != NULL;
    CODEC_LIST(codec, *gateway, count);
    if (count > 0)
        copy_gateway(codec, *gateway);
}

static void copy_traits(struct codec *codec, const struct workload_traits *traits)
{
    codec_text(codec, &traits->trust_domain);
    codec_text(codec, &traits->service_account);
    codec_text(codec, &traits->hostname);
    copy_optional_gateway(codec, &traits->waypoint);
    copy_optional_gateway(codec, &traits->network_gateway);
    CODEC_LIST(codec, traits->memberships, traits->membership_count);
    for (size_t i = 0; i < traits->membership_count; i++) {
        const struct membership *membership = &traits->memberships[i];
        codec_text(codec, &membership->service_key);
        CODEC_ARRAY(codec, membership->ports.mappings, membership->ports.count);
    }
    CODEC_VALUE(codec, traits->application_tunnel);
    CODEC_VALUE(codec, traits->application_port);
    CODEC_VALUE(codec, traits->native_tunnel);
    CODEC_VALUE(codec, traits->host_network);
}

/* The draft, and what the mesh adds to it. */
struct workload_copy {
    struct workload_draft draft;
    const struct listed_policy *policies;
    uint32_t arrival;
};

static void copy_workload(struct codec *codec, const struct workload_copy *copy)
{
    const struct workload_draft *draft = &copy->draft;
    const struct workload_labels *labels = &draft->labels;
    const char *const *texts[] = {&labels->name,
                                  &labels->namespace,
                                  &labels->identity,
                                  &labels->workload_name,
                                  &labels->canonical_name,
                                  &labels->canonical_revision,
                                  &labels->cluster,
                                  &labels->region,
                                  &labels->zone,
                                  &draft->network,
                                  &draft->node,
                                  &draft->subzone};
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        codec_text(codec, texts[i]);
    CODEC_VALUE(codec, labels->type);
    copy_traits(codec, &draft->traits);
    CODEC_ARRAY(codec, draft->ips, draft->ip_count);
    CODEC_LIST(codec, copy->policies, draft->policy_count);
    for (size_t i = 0; i < draft->policy_count; i++) {
        codec_text(codec, &copy->policies[i].key);
        CODEC_VALUE(codec, copy->policies[i].since_ms);
    }
    CODEC_VALUE(codec, draft->capacity);
    CODEC_VALUE(codec, draft->hbone);
    CODEC_VALUE(codec, draft->unhealthy);
    CODEC_VALUE(codec, draft->is_stand_in);
    CODEC_VALUE(codec, draft->is_locked_out);
    CODEC_VALUE(codec, copy->arrival);
}

static void write_workload(struct codec *codec, const struct workload *workload)
{
    struct workload_draft draft = {
        .labels = workload->labels,
        .network = workload->network,
        .node = workload->node,
        .subzone = workload->subzone,
        .traits = *workload->traits,
        .ips = workload->ips,
        .ip_count = workload->ip_count,
        .policy_count = workload->policy_count,
        .capacity = workload->capacity,
        .hbone = workload->hbone,
        .unhealthy = workload->unhealthy,
        .is_stand_in = workload->is_stand_in,
        .is_locked_out = workload->is_locked_out,
    };
    copy_workload(codec, &(struct workload_copy){draft, workload->policies, workload->arrival});
}

static struct record *read_workload(struct codec *codec, struct record_label label)
{
    struct workload_copy copy = {0};
    copy_workload(codec, &copy);
    size_t count = copy.draft.policy_count;
    const char **keys = count > 0 ? arena_allocate(&codec->arena, count, sizeof *keys) : NULL;
    if (codec_has_failed(codec))
        return NULL;
    for (size_t i = 0; keys && i < count; i++)
        keys[i] = copy.policies[i].key;
    copy.draft.policies = keys;
    struct workload *workload =
        (struct workload *)workload_new(label, &copy.draft, &(struct error){0});
    if (!workload)
        return NULL;
    workload->arrival = copy.arrival;
    for (size_t i = 0; i < count; i++)
        workload->policies[i].since_ms = copy.policies[i].since_ms;
    return &workload->record;
}

static void copy_service(struct codec *codec, const struct service *service)
{
    codec_text(codec, &service->name);
    codec_text(codec, &service->namespace);
    codec_text(codec, &service->hostname);
    CODEC_LIST(codec, service->addresses, service->address_count);
    for (size_t i = 0; i < service->address_count; i++) {
        codec_text(codec, &service->addresses[i].network);
        CODEC_VALUE(codec, service->addresses[i].range);
    }
    CODEC_ARRAY(codec, service->ports.mappings, service->ports.count);
    CODEC_LIST(codec, service->alternative_names, service->alternative_name_count);
    for (size_t i = 0; i < service->alternative_name_count; i++)
        codec_text(codec, &service->alternative_names[i]);
    copy_optional_gateway(codec, &service->waypoint);
    CODEC_LIST(codec, service->weighted_waypoints, service->weighted_waypoint_count);
    for (size_t i = 0; i < service->weighted_waypoint_count; i++)
        copy_gateway(codec, &service->weighted_waypoints[i]);
    CODEC_VALUE(codec, service->balancing);
    CODEC_VALUE(codec, service->families);
    CODEC_VALUE(codec, service->canonical);
    CODEC_VALUE(codec, service->namespace_only);
    CODEC_VALUE(codec, service->is_stand_in);
    CODEC_VALUE(codec, service->arrival);
}

static struct record *read_service(struct codec *codec, struct record_label label)
{
    struct service draft = {0};
    copy_service(codec, &draft);
    struct record *record =
        codec_has_failed(codec) ? NULL : service_new(label, &draft, &(struct error){0});
    if (record)
        ((struct service *)record)->arrival = draft.arrival;
    return record;
}

static void copy_term(struct codec *codec, const struct policy_term *term)
{
    CODEC_VALUE(codec, term->kind);
    CODEC_VALUE(codec, term->field);
    CODEC_VALUE(codec, term->negated);
    CODEC_VALUE(codec, term->span);
    if (term->kind <= TERM_ACCOUNT) {
        codec_text(codec, &term->text);
        codec_text(codec, &term->account);
    } else if (term->kind == TERM_RANGE) {
        CODEC_VALUE(codec, term->range);
    } else if (term->kind == TERM_PORT) {
        CODEC_VALUE(codec, term->port);
    }
}

static void copy_policy(struct codec *codec, const struct policy_draft *draft)
{
    codec_text(codec, &draft->name);
    codec_text(codec, &draft->namespace);
    CODEC_VALUE(codec, draft->scope);
    CODEC_VALUE(codec, draft->deny);
    CODEC_VALUE(codec, draft->dry_run);
    CODEC_VALUE(codec, draft->count);
}

static void write_policy(struct codec *codec, const struct policy *policy)
{
    struct policy_draft draft = {policy->name,    policy->namespace,
                                 policy->scope,   policy->deny,
                                 policy->dry_run, .count = policy->terms[0].span - 1};
    copy_policy(codec, &draft);
    for (size_t i = 1; i <= draft.count; i++)
        copy_term(codec, &policy->terms[i]);
}

static struct record *read_policy(struct codec *codec, struct record_label label)
{
    struct policy_draft draft = {0};
    copy_policy(codec, &draft);
    if (!(draft.terms = calloc(draft.count + 1, sizeof *draft.terms)))
        return NULL;
    for (size_t i = 0; i < draft.count; i++)
        copy_term(codec, &draft.terms[i]);
    return policy_new(label, &draft, &(struct error){0});
}

/* Only a source needs the version. */
static void copy_label(struct codec *codec, const uint8_t *kind, const struct record_label *label)
{
    CODEC_VALUE(codec, *kind);
    CODEC_VALUE(codec, label->origin);
    codec_text(codec, &label->key);
}

void record_write(struct codec *codec, const struct record *record)
{
    copy_label(codec, &record->kind, &(struct record_label){record->origin, record->key, NULL});
    if (record->kind == RECORD_WORKLOAD)
        write_workload(codec, (const struct workload *)record);
    else if (record->kind == RECORD_SERVICE)
        copy_service(codec, (const struct service *)record);
    else
        write_policy(codec, (const struct policy *)record);
}

struct record *record_read(struct codec *codec)
{
    uint8_t kind = 0;
    struct record_label label = {0};
    copy_label(codec, &kind, &label);
    return kind == RECORD_WORKLOAD  ? read_workload(codec, label)
           : kind == RECORD_SERVICE ? read_service(codec, label)
                                    : read_policy(codec, label);
}
