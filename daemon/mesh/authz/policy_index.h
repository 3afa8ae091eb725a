/* Finds a value in a long list of entries by bisection.
 *
 * A range or a prefix covers all that begins with it, so two of them are either apart or one covers
 * the other. Once the covered ones are dropped, the only entry that can match a value is the last
 * that does not sort after it. A suffix is a prefix read backwards. */
#pragma once

#include "mesh/authz/policy.h"

struct text {
    const char *bytes; /* NULL matches nothing */
    size_t length;
};

/* A value, as entries of `kind` would see it. Only the members for that kind count. */
struct policy_probe {
    enum term_kind kind;
    struct text text; /* for TERM_ACCOUNT, the namespace */
    struct text account;
    const struct ip *ip;
    uint16_t port;
};

/* Gives a TERM_FIELD its `kinds` and, if it has many entries, its `index`. False when out of
 * memory. */
bool policy_index_make(struct policy_term *field);

/* Whether any entry of the probe's kind matches it. */
bool policy_field_has(const struct policy_term *field, const struct policy_probe *probe);
