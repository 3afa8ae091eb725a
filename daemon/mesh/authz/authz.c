#include "mesh/authz/authz.h"

#include "mesh/authz/missing_policy.h"
#include "mesh/authz/policy_index.h"
#include "mesh/identity.h"
#include "mesh/store.h"
#include "mesh/words.h"

/* What some policies say, taken together. */
struct tally {
    const struct policy *denied_by;
    const struct policy *allowed_by;
    size_t denying_rule;
    size_t allowing_rule;
    const struct policy *narrowest_allow; /* of those that apply. If enforced, any of them */
};

/* Of the missing policies that might deny a connection, those whose waits end first, or NULL. */
struct awaited {
    const struct listed_policy *authorization;
    const struct listed_policy *authentication;
};

struct check {
    const struct authz_query *query;
    struct text principal;
    struct text namespace;
    struct text account;
    bool is_foreign; /* those two are a partner's to hand out, and only namesakes of ours */
    bool enforces_dry_runs;
    struct policy_sieve values; /* the bits of the query's values */
    struct tally enforced;
    struct tally dry_run;
};

static bool has_text(const struct policy_term *field, struct text value)
{
    for (enum term_kind kind = TERM_EXACT; kind <= TERM_PRESENCE; kind++)
        if (policy_field_has(field, &(struct policy_probe){kind, .text = value}))
            return true;
    return false;
}

static bool has_ip(const struct policy_term *field, const struct ip *ip)
{
    return policy_field_has(field, &(struct policy_probe){TERM_RANGE, .ip = ip});
}

static bool field_matches(const struct check *check, const struct policy_term *field)
{
    const struct address *destination = &check->query->destination;
    switch ((enum policy_field)field->field) {
    case FIELD_NAMESPACE:
        return has_text(field, check->namespace);
    case FIELD_PRINCIPAL:
        return has_text(field, check->principal);
    case FIELD_SOURCE_IP:
        return has_ip(field, &check->query->source);
    case FIELD_DESTINATION_IP:
        return has_ip(field, &destination->ip);
    case FIELD_DESTINATION_PORT:
        return policy_field_has(field,
                                &(struct policy_probe){TERM_PORT, .port = destination->port});
    case FIELD_SERVICE_ACCOUNT:
        return policy_field_has(field, &(struct policy_probe){TERM_ACCOUNT, check->namespace,
                                                              .account = check->account});
    case FIELD_UNKNOWN:
        break;
    }
    return false;
}

/* Whether nobody can tell that no entry matches. */
static bool field_may_match(const struct check *check, const struct policy_term *field)
{
    const struct address *application = &check->query->application;
    return policy_field_has(field, &(struct policy_probe){.kind = TERM_UNREADABLE}) ||
           (field->field == FIELD_SOURCE_IP && application->port != 0 &&
            has_ip(field, &application->ip));
}

static bool field_passes(const struct check *check, const struct policy_term *field, bool deny)
{
    /* Doubt helps a DENY to match and hinders an ALLOW. */
    bool doubt_matches = deny != field->negated;
    if (check->is_foreign && !doubt_matches &&
        (field->field == FIELD_NAMESPACE || field->field == FIELD_SERVICE_ACCOUNT))
        return field->negated;
    return (field_matches(check, field) || (doubt_matches && field_may_match(check, field))) !=
           field->negated;
}

static bool match_holds(const struct check *check, const struct policy_term *match, bool deny)
{
    POLICY_CHILDREN (field, match) {
        if (!field_passes(check, field, deny))
            return false;
    }
    return match->span > 1;
}

static bool clause_holds(const struct check *check, const struct policy_term *clause, bool deny)
{
    POLICY_CHILDREN (match, clause) {
        if (match_holds(check, match, deny))
            return true;
    }
    return clause->span == 1;
}

static bool rule_holds(const struct check *check, const struct policy_term *rule, bool deny)
{
    POLICY_CHILDREN (clause, rule) {
        if (!clause_holds(check, clause, deny))
            return false;
    }
    return true;
}

static bool passes_sieve(const struct check *check, const struct policy *policy)
{
    for (size_t field = 0; field < FIELD_UNKNOWN; field++)
        if (!(policy->sieve.bits[field] & check->values.bits[field]))
            return false;
    return true;
}

/* The same whatever the order in which policies are met, so that every node blames the same one. */
static bool is_narrower(const struct policy *one, const struct policy *other)
{
    return one->scope != other->scope ? one->scope > other->scope
                                      : strcmp(one->title, other->title) < 0;
}

static void consider(struct check *check, const struct policy *policy)
{
    bool is_dry = policy->dry_run && !check->enforces_dry_runs;
    struct tally *tally = is_dry ? &check->dry_run : &check->enforced;
    if (!policy->deny &&
        (!tally->narrowest_allow || (is_dry && is_narrower(policy, tally->narrowest_allow))))
        tally->narrowest_allow = policy;
    if (tally->denied_by || (!policy->deny && tally->allowed_by) || !passes_sieve(check, policy))
        return;
    size_t index = 0;
    POLICY_CHILDREN (rule, policy->terms) {
        if (rule_holds(check, rule, policy->deny)) {
            *(policy->deny ? &tally->denied_by : &tally->allowed_by) = policy;
            *(policy->deny ? &tally->denying_rule : &tally->allowing_rule) = index;
            return;
        }
        index++;
    }
}

static void consider_scope(struct check *check, const struct mesh *mesh, enum policy_scope scope,
                           const char *namespace)
{
    HASH_INDEX_FOREACH (const struct policy, policy, &mesh->policies_by_scope,
                        store_hash_scope(scope, namespace)) {
        if (policy->scope == scope && (scope == POLICY_GLOBAL || policy->namespace == namespace))
            consider(check, policy);
    }
}

/* False if no policy has this key. */
static bool consider_listed(struct check *check, const struct mesh *mesh, const char *key)
{
    bool found = false;
    HASH_INDEX_FOREACH (const struct policy, policy, &mesh->by_key[RECORD_POLICY], hash_text(key)) {
        if (strcmp(policy->record.key, key) == 0) {
            consider(check, policy);
            found = true;
        }
    }
    return found;
}

static bool is_foreign(const struct mesh_options *options, const struct workload *destination,
                       const char *identity)
{
    if (!options->federates)
        return false;
    struct trust_domain domain = trust_domain_of(identity);
    return strcmp(domain.text, destination->traits->trust_domain) != 0 &&
           !trust_domain_is_listed(domain.text, options->alias_domains);
}

static struct check check_for(const struct mesh_options *options,
                              const struct workload *destination, const struct authz_query *query)
{
    struct check check = {.query = query, .namespace = {"", 0}};
    size_t length = query->identity ? strlen(query->identity) : 0;
    struct identity_parts parts;
    if (identity_parse(query->identity, length, &parts)) {
        check.principal = (struct text){parts.trust_domain, length - strlen(IDENTITY_SCHEME)};
        check.namespace = (struct text){parts.namespace, parts.namespace_length};
        check.account = (struct text){parts.service_account, parts.service_account_length};
        check.is_foreign = is_foreign(options, destination, query->identity);
    }
    const struct address *target = &query->destination;
    uint64_t *bits = check.values.bits;
    bits[FIELD_NAMESPACE] = policy_sieve_bit(check.namespace.bytes, check.namespace.length);
    bits[FIELD_PRINCIPAL] = policy_sieve_bit(check.principal.bytes, check.principal.length);
    bits[FIELD_SERVICE_ACCOUNT] = policy_sieve_bit(check.account.bytes, check.account.length);
    bits[FIELD_SOURCE_IP] = policy_sieve_bit(&query->source, sizeof query->source);
    if (query->application.port != 0)
        bits[FIELD_SOURCE_IP] |= policy_sieve_bit(&query->application.ip, sizeof(struct ip));
    bits[FIELD_DESTINATION_IP] = policy_sieve_bit(&target->ip, sizeof target->ip);
    bits[FIELD_DESTINATION_PORT] = policy_sieve_bit(&target->port, sizeof target->port);
    return check;
}

static void add_dry_run(const struct check *check, struct authz_verdict *verdict)
{
    const struct tally *dry_run = &check->dry_run;
    const struct policy *matched = dry_run->denied_by ? dry_run->denied_by : dry_run->allowed_by;
    verdict->dry_run_policy = matched ? matched->title : NULL;
    if (dry_run->denied_by)
        verdict->dry_run_denier = dry_run->denied_by->title;
    else if (dry_run->narrowest_allow && !dry_run->allowed_by && !check->enforced.allowed_by)
        verdict->dry_run_denier = dry_run->narrowest_allow->title;
}

static struct authz_verdict verdict_of(const struct check *check)
{
    const struct tally *tally = &check->enforced;
    struct authz_verdict verdict = {.result = AUTHZ_ALLOW};
    add_dry_run(check, &verdict);
    if (tally->denied_by) {
        verdict.result = AUTHZ_DENY;
        verdict.policy = tally->denied_by->title;
        verdict.rule = tally->denying_rule;
    } else if (tally->allowed_by) {
        verdict.policy = tally->allowed_by->title;
        verdict.rule = tally->allowing_rule;
    } else if (tally->narrowest_allow) {
        verdict.result = AUTHZ_DENY;
    }
    return verdict;
}

static const struct listed_policy *earlier(const struct listed_policy *a,
                                           const struct listed_policy *b)
{
    return !a || (b && b->since_ms < a->since_ms) ? b : a;
}

static struct authz_verdict judge_by_those_at_hand(const struct mesh *mesh,
                                                   const struct workload *destination,
                                                   const struct authz_query *query,
                                                   struct awaited *awaited)
{
    const struct cidr *range = query->identity ? NULL : mesh_find_range(mesh, &query->source);
    if (range)
        return (struct authz_verdict){.result = AUTHZ_DENY, .range = range};

    struct check check = check_for(mesh_options(mesh), destination, query);
    consider_scope(&check, mesh, POLICY_GLOBAL, NULL);
    consider_scope(&check, mesh, POLICY_NAMESPACE, destination->labels.namespace);
    for (size_t i = 0; i < destination->policy_count; i++) {
        const struct listed_policy *listed = &destination->policies[i];
        if (consider_listed(&check, mesh, listed->key))
            continue;
        if (!policy_denies_only_plaintext(listed->key))
            awaited->authorization = earlier(awaited->authorization, listed);
        else if (!query->identity)
            awaited->authentication = earlier(awaited->authentication, listed);
    }

    return verdict_of(&check);
}

static struct authz_verdict verdict_without(const struct mesh *mesh,
                                            const struct listed_policy *missing, int64_t now_ms)
{
    int64_t due_ms = policy_due_ms(mesh, missing);
    return (struct authz_verdict){.result = now_ms < due_ms ? AUTHZ_PENDING : AUTHZ_DENY,
                                  .pending_until_ms = due_ms,
                                  .missing = missing->key};
}

struct authz_verdict authz_check(const struct mesh *mesh, const struct workload *destination,
                                 const struct authz_query *query, int64_t now_ms)
{
    struct awaited awaited = {0};
    struct authz_verdict verdict = judge_by_those_at_hand(mesh, destination, query, &awaited);
    /* What is still to come can undo only a denial for want of an ALLOW. */
    if (verdict.result == AUTHZ_DENY && (verdict.policy || !awaited.authorization))
        return verdict;
    const struct listed_policy *missing = earlier(awaited.authorization, awaited.authentication);
    return missing ? verdict_without(mesh, missing, now_ms) : verdict;
}

struct authz_verdict authz_recheck(const struct mesh *mesh, const struct workload *destination,
                                   const struct authz_query *query, int64_t now_ms)
{
    struct awaited awaited = {0};
    struct authz_verdict verdict = judge_by_those_at_hand(mesh, destination, query, &awaited);
    bool may_be_renamed = !verdict.policy && awaited.authorization &&
                          now_ms < policy_grace_ends_ms(mesh, awaited.authorization);
    if (verdict.result == AUTHZ_DENY && !may_be_renamed)
        return verdict;
    if (awaited.authentication && now_ms >= policy_due_ms(mesh, awaited.authentication))
        return verdict_without(mesh, awaited.authentication, now_ms);
    const struct listed_policy *missing = earlier(awaited.authorization, awaited.authentication);
    return missing ? (struct authz_verdict){.result = AUTHZ_ALLOW, .missing = missing->key}
                   : verdict;
}

void authz_describe(const struct mesh *mesh, const struct authz_verdict *verdict, struct error *out)
{
    if (verdict->missing)
        missing_policy_describe(mesh, verdict->missing, out);
    else if (verdict->range)
        error_set(out, "plaintext from the mesh range %s, which requires mutual TLS",
                  cidr_text(verdict->range).text);
    else if (verdict->policy)
        error_set(out, "explicitly denied by: %s", verdict->policy);
    else
        error_set(out, "allow policies exist, but none allowed");
    error_prefix(out, "connection closed due to policy rejection");
}

bool authz_applies(const struct policy *policy, const struct workload *destination)
{
    bool applies =
        policy->scope == POLICY_GLOBAL ||
        (policy->scope == POLICY_NAMESPACE && policy->namespace == destination->labels.namespace);
    for (size_t i = 0; !applies && i < destination->policy_count; i++)
        applies = strcmp(destination->policies[i].key, policy->record.key) == 0;
    return applies;
}

struct authz_verdict authz_try(const struct authz_trial *trial, const struct authz_query *query)
{
    struct check check = check_for(trial->options, trial->destination, query);
    check.enforces_dry_runs = trial->enforces_dry_runs;
    for (size_t i = 0; i < trial->count; i++)
        consider(&check, trial->policies[i]);
    return verdict_of(&check);
}

/* The fields of an ALLOW's term that fail, a bit for each place in field_words. Of several ways to
 * match, it takes the nearest. The bit past those is for a match that is empty or unreadable. */
static unsigned failing_fields(const struct check *check, const struct policy_term *term)
{
    if (term->kind == TERM_FIELD)
        return field_passes(check, term, false)
                   ? 0
                   : 1U << MIN(2U * term->field + term->negated, 2U * FIELD_UNKNOWN);
    unsigned failing = term->kind == TERM_MATCH && term->span == 1 ? 1U << 2 * FIELD_UNKNOWN : 0;
    POLICY_CHILDREN (child, term) {
        unsigned own = failing_fields(check, child);
        if (term->kind != TERM_CLAUSE)
            failing |= own;
        else if (child == term + 1 || __builtin_popcount(own) < __builtin_popcount(failing))
            failing = own;
    }
    return failing;
}

void authz_describe_miss(const struct authz_trial *trial, const struct policy *policy,
                         const struct authz_query *query, struct error *out)
{
    struct check check = check_for(trial->options, trial->destination, query);
    unsigned fewest = 0;
    size_t nearest = 0;
    size_t count = 0;
    POLICY_CHILDREN (rule, policy->terms) {
        unsigned failing = failing_fields(&check, rule);
        if (count == 0 || __builtin_popcount(failing) < __builtin_popcount(fewest)) {
            fewest = failing;
            nearest = count;
        }
        count++;
    }
    if (count == 0)
        error_set(out, "%s has no rule", policy->title);
    else
        error_set(out, "%s: rules[%zu] fails on", policy->title, nearest);
    const char *separator = " ";
    for (unsigned place = 0; place <= ARRAY_LENGTH(field_words); place++) {
        if (!(fewest & 1U << place))
            continue;
        struct error before = *out;
        error_set(out, "%s%s%s", before.text, separator,
                  place < ARRAY_LENGTH(field_words) ? field_words[place]
                                                    : "a match that nothing fits");
        separator = " and ";
    }
}
