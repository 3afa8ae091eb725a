#include "mesh/policy.h"

#include "base/name.h"
#include "mesh/record_parts.h"

#include <stdlib.h>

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

struct record *policy_new(struct record_label label, struct policy_draft *draft,
                          struct error *error)
{
    struct record_packer packer = {.failed = draft->failed};
    struct policy *policy = record_allocate(
        RECORD_POLICY, label, sizeof *policy + (draft->count + 1) * sizeof(struct policy_term));
    if (policy) {
        policy->name = pack_name(&packer, draft->name);
        policy->namespace = pack_name(&packer, draft->namespace);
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
    }
    free(draft->terms);
    draft->terms = NULL;
    return record_finish((struct record *)policy, &packer, error);
}

void policy_release(const struct policy *policy)
{
    name_unref(policy->name);
    name_unref(policy->namespace);
    for (size_t i = 1; i < policy->terms[0].span; i++) {
        if (holds_text(&policy->terms[i])) {
            name_unref(policy->terms[i].text);
            name_unref(policy->terms[i].account);
        }
    }
}
