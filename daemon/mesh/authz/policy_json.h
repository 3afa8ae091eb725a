/* The rules of a policy in JSON, both ways: lists three deep, of rules, clauses and matches. */
#pragma once

#include "mesh/authz/policy.h"
#include "json/json_reader.h"

void policy_json_read(struct json_node rules, struct policy_draft *draft);
/* One element of a field's list. Its text is the tree's. */
struct policy_term policy_json_read_entry(struct json_node node, enum policy_field field);
/* NULL when out of memory. */
json_t *policy_json_write(const struct policy *policy);
