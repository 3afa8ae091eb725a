#include "mesh/authz/policy.h"

#include "base/hash_index.h"
#include "base/name.h"
#include "mesh/authz/policy_index.h"
#include "mesh/record_parts.h"

size_t policy_open(struct policy_draft *draft, struct policy_term term)
{
    if (draft->count == draft->capacity) {
        size_t capacity = 2 * draft->capacity + 16;
        struct policy_term *terms = reallocarray(draft->terms, capacity, sizeof *terms);
        if (!terms) {
            draft->failed = true;
            return 0;
        }
        draft->terms = terms;
        draft->capacity = capacity;
    }
    term.span = 1;
    draft->terms[draft->count] = term;
    return draft->count++;
}

void policy_close(struct policy_draft *draft, size_t place)
{
    if (!draft->failed)
        draft->terms[place].span = (uint32_t)(draft->count - place);
}

static bool holds_text(const struct policy_term *term)
{
    return term->kind <= TERM_ACCOUNT;
}

uint64_t policy_sieve_bit(const void *value, size_t length)
{
    return (uint64_t)1 << (length ? hash_bytes(value, length) % 64 : 0);
}

static uint64_t bits_of_entry(const struct policy_term *entry)
{
    if (entry->kind == TERM_EXACT)
        return policy_sieve_bit(entry->text, strlen(entry->text));
    if (entry->kind == TERM_ACCOUNT)
        return policy_sieve_bit(entry->account, strlen(entry->account));
    if (entry->kind == TERM_PORT)
        return policy_sieve_bit(&entry->port, sizeof entry->port);
    if (entry->kind == TERM_RANGE && entry->range.length == cidr_of_host(&entry->range.ip).length)
        return policy_sieve_bit(&entry->range.ip, sizeof entry->range.ip);
    return UINT64_MAX;
}

/* Errs only towards more bits. */
static uint64_t bits_of(const struct policy_term *term, enum policy_field field)
{
    if (term->kind < TERM_FIELD)
        return bits_of_entry(term);
    if (term->span == 1 || (term->kind == TERM_FIELD && (term->field != field || term->negated)))
        return UINT64_MAX;
    bool needs_all = term->kind == TERM_MATCH || term->kind == TERM_RULE;
    uint64_t bits = needs_all ? UINT64_MAX : 0;
    POLICY_CHILDREN (child, term)
        bits = needs_all ? bits & bits_of(child, field) : bits | bits_of(child, field);
    return bits;
}

static struct policy_sieve sieve_of(const struct policy *policy)
{
    struct policy_sieve sieve = {0};
    POLICY_CHILDREN (rule, policy->terms) {
        for (enum policy_field field = 0; field < FIELD_UNKNOWN; field++)
            sieve.bits[field] |= bits_of(rule, field);
    }
    return sieve;
}

struct record *policy_new(struct record_label label, struct policy_draft *draft,
                          struct error *error)
{
    struct record_packer packer = {.failed = draft->failed};
    struct policy *policy = record_allocate(
        RECORD_POLICY, label, sizeof *policy + (draft->count + 1) * sizeof(struct policy_term));
    if (policy) {
        policy->name = pack_name(&packer, draft->name);
        policy->namespace = pack_name(&packer, draft->namespace);
        policy->title = pack_name(&packer, policy->record.key);
        policy->scope = draft->scope;
        policy->deny = draft->deny;
        policy->dry_run = draft->dry_run;
        policy->terms[0].span = (uint32_t)draft->count + 1;
        for (size_t i = 0; i < draft->count; i++) {
            struct policy_term *term = &policy->terms[i + 1];
            *term = draft->terms[i];
            if (holds_text(term)) {
                term->text = pack_name(&packer, term->text);
                term->account = pack_name(&packer, term->account);
            }
        }
        for (size_t i = 1; i <= draft->count; i++)
            if (policy->terms[i].kind == TERM_FIELD && !packer.failed)
                packer.failed = !policy_index_make(&policy->terms[i]);
        if (!packer.failed)
            policy->sieve = sieve_of(policy);
    }
    free(draft->terms);
    draft->terms = NULL;
    return record_finish((struct record *)policy, &packer, error);
}

void policy_release(const struct policy *policy)
{
    name_unref(policy->name);
    name_unref(policy->namespace);
    name_unref(policy->title);
    for (size_t i = 1; i < policy->terms[0].span; i++) {
        if (policy->terms[i].kind == TERM_FIELD)
            free(policy->terms[i].index);
        if (holds_text(&policy->terms[i])) {
            name_unref(policy->terms[i].text);
            name_unref(policy->terms[i].account);
        }
    }
}
