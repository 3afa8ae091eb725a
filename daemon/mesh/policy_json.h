/* The rules of a policy in JSON, both ways: lists three deep, of rules, clauses and matches. */
#pragma once

#include "base/json_reader.h"
#include "mesh/policy.h"

/* With `refuse_scheme`, a principal that starts with spiffe://, and so can match nobody, is a
 * fault. */
void policy_json_read(struct json_node rules, bool refuse_scheme, struct policy_draft *draft);
/* NULL when out of memory. */
json_t *policy_json_write(const struct policy *policy);
