/* An entry that cannot be read does not get its policy refused: a new DENY would then not apply at
 * all. It is kept as unreadable, which counts whichever way lets less in. */
#include "log/log.h"
#include "mesh/authz/policy.h"
#include "source/xds/authorization.pb-c.h"
#include "source/xds/xds_decode.h"

struct policy_decoder {
    struct xds_decoder decoder;
    struct policy_draft draft;
    size_t unreadable_count;
};

static const struct policy_term unreadable = {.kind = TERM_UNREADABLE};

static struct policy_term decode_text(struct xds_decoder *decoder, const Rbac__Text *wire)
{
    static const uint8_t kinds[] = {
        [RBAC__TEXT__KIND__NOT_SET] = TERM_UNREADABLE, [RBAC__TEXT__KIND_EXACT] = TERM_EXACT,
        [RBAC__TEXT__KIND_PREFIX] = TERM_PREFIX,       [RBAC__TEXT__KIND_SUFFIX] = TERM_SUFFIX,
        [RBAC__TEXT__KIND_PRESENCE] = TERM_PRESENCE,
    };
    struct policy_term term = {.kind = kinds[wire->kind_case]};
    if (term.kind > TERM_SUFFIX)
        return term;
    if (!xds_is_text(wire->exact)) /* the three share their storage */
        return unreadable;
    term.text = xds_decode_text(decoder, wire->exact);
    return term;
}

static struct policy_term decode_range(const Rbac__Range *wire)
{
    struct policy_term term = {.kind = TERM_RANGE};
    return xds_read_range(wire->ip, wire->length, &term.range) ? term : unreadable;
}

static struct policy_term decode_port(uint32_t port)
{
    return port <= UINT16_MAX ? (struct policy_term){.kind = TERM_PORT, .port = (uint16_t)port}
                              : unreadable;
}

static struct policy_term decode_account(struct xds_decoder *decoder, const Rbac__Account *wire)
{
    if (!xds_is_text(wire->namespace_name) || !xds_is_text(wire->name))
        return unreadable;
    return (struct policy_term){.kind = TERM_ACCOUNT,
                                .text = xds_decode_text(decoder, wire->namespace_name),
                                .account = xds_decode_text(decoder, wire->name)};
}

static struct policy_term decode_entry(struct xds_decoder *decoder, enum policy_field field,
                                       const void *entries, size_t index)
{
    switch (field) {
    case FIELD_NAMESPACE:
    case FIELD_PRINCIPAL:
        return decode_text(decoder, ((Rbac__Text *const *)entries)[index]);
    case FIELD_SOURCE_IP:
    case FIELD_DESTINATION_IP:
        return decode_range(((Rbac__Range *const *)entries)[index]);
    case FIELD_DESTINATION_PORT:
        return decode_port(((const uint32_t *)entries)[index]);
    case FIELD_SERVICE_ACCOUNT:
        return decode_account(decoder, ((Rbac__Account *const *)entries)[index]);
    case FIELD_UNKNOWN:
        break;
    }
    return unreadable;
}

static void decode_match(struct policy_decoder *policy, const Rbac__Match *wire)
{
    /* At 2 * field + negated. */
    const struct {
        const void *entries;
        size_t count;
    } lists[] = {
        {wire->namespaces, wire->n_namespaces},
        {wire->not_namespaces, wire->n_not_namespaces},
        {wire->principals, wire->n_principals},
        {wire->not_principals, wire->n_not_principals},
        {wire->source_ips, wire->n_source_ips},
        {wire->not_source_ips, wire->n_not_source_ips},
        {wire->destination_ips, wire->n_destination_ips},
        {wire->not_destination_ips, wire->n_not_destination_ips},
        {wire->destination_ports, wire->n_destination_ports},
        {wire->not_destination_ports, wire->n_not_destination_ports},
        {wire->accounts, wire->n_accounts},
        {wire->not_accounts, wire->n_not_accounts},
        {NULL, wire->base.n_unknown_fields > 0},
    };
    struct policy_draft *draft = &policy->draft;
    size_t match_place = policy_open(draft, (struct policy_term){.kind = TERM_MATCH});
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        if (lists[i].count == 0)
            continue;
        size_t field_place = policy_open(draft, policy_field_term(i));
        for (size_t entry = 0; entry < lists[i].count; entry++) {
            struct policy_term term =
                decode_entry(&policy->decoder, i / 2, lists[i].entries, entry);
            policy->unreadable_count += term.kind == TERM_UNREADABLE;
            policy_open(draft, term);
        }
        policy_close(draft, field_place);
    }
    policy_close(draft, match_place);
}

static void decode_rule(struct policy_decoder *policy, const Rbac__Rule *wire)
{
    size_t rule_place = policy_open(&policy->draft, (struct policy_term){.kind = TERM_RULE});
    for (size_t i = 0; i < wire->n_clauses; i++) {
        size_t clause_place =
            policy_open(&policy->draft, (struct policy_term){.kind = TERM_CLAUSE});
        for (size_t match = 0; match < wire->clauses[i]->n_matches; match++)
            decode_match(policy, wire->clauses[i]->matches[match]);
        policy_close(&policy->draft, clause_place);
    }
    policy_close(&policy->draft, rule_place);
}

struct record *xds_decode_policy(struct record_label label, ProtobufCBinaryData payload,
                                 struct error *error)
{
    struct policy_decoder policy = {.decoder = {.error = error, .scratch.is_scratch = true}};
    struct xds_decoder *decoder = &policy.decoder;
    struct policy_draft *draft = &policy.draft;
    const Rbac__Policy *wire = xds_decode_message(decoder, &rbac__policy__descriptor, payload);
    if (!wire)
        return xds_decode_finish(decoder, NULL);
    /* No bytes at all would read as a mesh-wide ALLOW with no rules, which denies everything. */
    if (payload.len == 0)
        xds_decode_fail(decoder, "no payload");
    draft->name = xds_decode_text(decoder, wire->name);
    draft->namespace = xds_decode_text(decoder, wire->namespace_name);
    draft->scope = xds_decode_number(decoder, "scope", wire->scope, POLICY_SELECTOR);
    draft->deny = xds_decode_number(decoder, "action", wire->action, 1);
    draft->dry_run = wire->dry_run;
    for (size_t i = 0; i < wire->n_rules; i++)
        decode_rule(&policy, wire->rules[i]);
    struct record *record = xds_decode_finish(decoder, policy_new(label, draft, error));
    /* Checking text allocates, so with no memory a good entry seems unreadable. */
    if (record && policy.unreadable_count > 0 && errno != ENOMEM)
        LOG(LOG_WARN, LOG_XDS, "policy %s has %zu unreadable entries, which let nothing more in",
            record->key, policy.unreadable_count);
    return record;
}
