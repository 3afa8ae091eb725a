/* Authorization policies. A policy's rules are a tree, laid out flat with each parent before its
 * children: rule, clause, match, field, entry. */
#pragma once

#include "mesh/draft.h"

/* Numbered as on the wire. */
enum policy_scope {
    POLICY_GLOBAL,
    POLICY_NAMESPACE,
    POLICY_SELECTOR
};

enum policy_field {
    FIELD_NAMESPACE,
    FIELD_PRINCIPAL,
    FIELD_SOURCE_IP,
    FIELD_DESTINATION_IP,
    FIELD_DESTINATION_PORT,
    FIELD_SERVICE_ACCOUNT,
    FIELD_UNKNOWN, /* of a later schema than ours; its one entry is unreadable */
};

enum term_kind {
    TERM_EXACT, /* the entries that hold text come first */
    TERM_PREFIX,
    TERM_SUFFIX,
    TERM_PRESENCE,
    TERM_ACCOUNT,
    TERM_RANGE,
    TERM_PORT,
    TERM_UNREADABLE, /* counts whichever way lets less in */
    TERM_FIELD,      /* never empty */
    TERM_MATCH,
    TERM_CLAUSE,
    TERM_RULE,
};

struct policy_term {
    uint8_t kind;  /* enum term_kind */
    uint8_t field; /* enum policy_field, for TERM_FIELD */
    bool negated;  /* for TERM_FIELD */
    uint32_t span; /* the number of terms in this subtree */
    union {
        struct {
            const char *text; /* for TERM_ACCOUNT, the namespace */
            const char *account;
        };
        struct {             /* of a TERM_FIELD; see policy_index.h */
            uint32_t *index; /* or NULL. Its entries, by their distance from it */
            uint32_t index_length;
            uint16_t kinds; /* a bit for each enum term_kind among them */
        };
        struct cidr range;
        uint16_t port;
    };
};

/* Both formats list a match's fields in one order, each followed by its negated twin. */
static inline struct policy_term policy_field_term(size_t position)
{
    return (struct policy_term){
        .kind = TERM_FIELD, .field = (uint8_t)(position / 2), .negated = position % 2};
}

#define POLICY_CHILDREN(child, parent)                                                             \
    for (const struct policy_term *(child) = (parent) + 1; (child) < (parent) + (parent)->span;    \
         (child) += (child)->span)

/* For each field, the bits of the values that can match. It rules most policies out without a walk
 * through their rules, which matters when a thousand apply to one workload. */
struct policy_sieve {
    uint64_t bits[FIELD_UNKNOWN];
};

/* The bit that stands for a value. A collision costs only time. */
uint64_t policy_sieve_bit(const void *value, size_t length);

struct policy {
    struct record record;
    const char *name;
    const char *namespace;
    const char *title; /* its key as a name, for flows and metrics to keep */
    enum policy_scope scope;
    bool deny;
    bool dry_run;
    struct policy_sieve sieve;
    struct policy_term terms[]; /* the first is the root, whose children are the rules */
};

/* Starts zeroed. */
struct policy_draft {
    const char *name;
    const char *namespace;
    enum policy_scope scope;
    bool deny;
    bool dry_run;
    struct policy_term *terms;
    size_t count;
    size_t capacity;
    bool failed;
};

/* Appends a term and returns its place. Terms appended until policy_close are its descendants; an
 * entry needs no closing. Text is borrowed until policy_new. */
size_t policy_open(struct policy_draft *draft, struct policy_term term);
void policy_close(struct policy_draft *draft, size_t place);
/* Frees the draft's terms. NULL, with the cause, when out of memory. */
struct record *policy_new(struct record_label label, struct policy_draft *draft,
                          struct error *error);
void policy_release(const struct policy *policy);
