#include "source/file/strangers.h"

#include "base/arena.h"
#include "mesh/identity.h"

#define ANY_NAME "any-other"
#define OUTSIDE_ADDRESS "192.0.2.255" /* of a range that is kept for examples */

enum {
    MOST_PAIRED = 16 /* each identity is tried from so many addresses, and the other way round */
};

struct witnesses {
    const char *domain;
    struct arena *arena;
    struct buffer identities; /* of pointers to text, or NULL for plaintext */
    struct buffer ips;
};

static void add_identity(struct witnesses *found, const char *before, const char *text,
                         const char *after, bool any_shape)
{
    const char *identity =
        arena_printf(found->arena, IDENTITY_SCHEME "%s%s%s", before, text, after);
    struct identity_parts parts;
    if (identity_parse(identity, strlen(identity), &parts) && (parts.namespace || any_shape))
        buffer_append(&found->identities, (const void *)&identity, sizeof identity);
}

static void add_account(struct witnesses *found, const char *namespace, const char *account)
{
    add_identity(found, found->domain, arena_printf(found->arena, "/ns/%s/sa/", namespace), account,
                 false);
}

/* A prefix may end at any place in an identity, and a suffix begin there. So each way to complete
 * it is tried, and another shape than Istio's only if none fits. */
static void add_principals(struct witnesses *found, const struct policy_term *entry)
{
    const char *model =
        arena_printf(found->arena, "%s/ns/" ANY_NAME "/sa/" ANY_NAME, found->domain);
    bool is_prefix = entry->kind == TERM_PREFIX;
    size_t before = found->identities.length;
    if (entry->kind == TERM_EXACT)
        add_identity(found, "", entry->text, "", true);
    if (!is_prefix && entry->kind != TERM_SUFFIX)
        return;
    for (size_t cut = 0; cut <= strlen(model); cut++) {
        bool is_joint = cut == 0 || !model[cut] || model[cut] == '/' || model[cut - 1] == '/';
        if (is_joint && is_prefix)
            add_identity(found, "", entry->text, model + cut, false);
        else if (is_joint)
            add_identity(found, arena_printf(found->arena, "%.*s", (int)cut, model), entry->text,
                         "", false);
    }
    if (!is_prefix && settings_federate())
        add_identity(found, ANY_NAME, entry->text, "", false);
    if (found->identities.length == before)
        add_identity(found, is_prefix ? "" : found->domain, is_prefix ? entry->text : "/" ANY_NAME,
                     is_prefix ? ANY_NAME "/" ANY_NAME : entry->text, true);
}

/* Its first address may be a listed caller's, and then its last one is not. */
static void add_range(struct witnesses *found, const struct cidr *range)
{
    struct ip ends[] = {cidr_first(range), cidr_first(range)};
    for (int bit = 0; bit < cidr_of_host(&range->ip).length - range->length; bit++)
        ends[1].bytes[(int)sizeof ends[1].bytes - 1 - bit / CHAR_BIT] |=
            (uint8_t)(1U << bit % CHAR_BIT);
    buffer_append(&found->ips, &ends[1], sizeof ends[1]);
    buffer_append(&found->ips, &ends[0], sizeof ends[0]);
}

static void add_entry(struct witnesses *found, enum policy_field field,
                      const struct policy_term *entry)
{
    if (field == FIELD_PRINCIPAL)
        add_principals(found, entry);
    else if (field == FIELD_SOURCE_IP && entry->kind == TERM_RANGE)
        add_range(found, &entry->range);
    else if (entry->kind == TERM_ACCOUNT)
        add_account(found, entry->text, entry->account);
    else if (field == FIELD_NAMESPACE && entry->kind < TERM_PRESENCE)
        add_account(found,
                    arena_printf(found->arena, "%s%s%s", entry->kind == TERM_SUFFIX ? ANY_NAME : "",
                                 entry->text, entry->kind == TERM_PREFIX ? ANY_NAME : ""),
                    ANY_NAME);
}

/* `rule` may be NULL. False once `visit` is. */
static bool visit_rule(const struct access_target *target, const struct policy_term *rule,
                       bool (*visit)(void *context, const struct access_caller *caller),
                       void *context)
{
    const struct workload *workload = target->trial.destination;
    struct arena arena = {.is_scratch = true};
    struct witnesses found = {workload->traits->trust_domain, .arena = &arena};
    struct ip outside;
    ip_parse(OUTSIDE_ADDRESS, &outside);
    buffer_append(&found.ips, &outside, sizeof outside);
    buffer_append(&found.identities, (const void *)&(const char *){NULL}, sizeof(const char *));
    add_account(&found, workload->labels.namespace, ANY_NAME);
    add_account(&found, ANY_NAME, ANY_NAME);
    for (const struct policy_term *term = rule; rule && term < rule + rule->span; term++)
        if (term->kind == TERM_FIELD && !term->negated)
            POLICY_CHILDREN (entry, term)
                add_entry(&found, term->field, entry);

    bool goes_on = !(arena.failed || found.identities.failed || found.ips.failed) ||
                   json_read_fail(*target->model->root, "out of memory");
    const char *const *identities = (const char *const *)found.identities.data;
    const struct ip *ips = (const struct ip *)found.ips.data;
    for (size_t i = 0; goes_on && i < found.identities.length / sizeof *identities; i++)
        for (size_t j = 0; goes_on && j < found.ips.length / sizeof *ips && MIN(i, j) < MOST_PAIRED;
             j++)
            goes_on = visit(context, &(struct access_caller){identities[i], ips[j]});
    buffer_free(&found.identities);
    buffer_free(&found.ips);
    arena_free(&arena);
    return goes_on;
}

void strangers_visit(const struct access_target *target,
                     bool (*visit)(void *context, const struct access_caller *caller),
                     void *context)
{
    bool goes_on = visit_rule(target, NULL, visit, context);
    for (size_t i = 0; goes_on && i < target->trial.count; i++) {
        const struct policy *policy = target->trial.policies[i];
        POLICY_CHILDREN (rule, policy->terms)
            goes_on = goes_on && (policy->deny || visit_rule(target, rule, visit, context));
    }
}
