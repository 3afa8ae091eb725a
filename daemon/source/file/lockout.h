/* The policy that keeps out the workloads that a file has locked out. */
#pragma once

#include "mesh/mesh_change.h"
#include "json/json_reader.h"

#define LOCKOUT_POLICY_NAMESPACE "hboned"
#define LOCKOUT_POLICY_NAME "locked_out"

/* After mesh_json_read. Denies their addresses, and each identity that no other workload has.
 * Faults and notes go to the root's reader. */
void lockout_add_policy(const struct json_node *root, struct mesh_change *change);
