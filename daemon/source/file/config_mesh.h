/* The steps from a configuration's tree to its records, which the daemon and the tools share. */
#pragma once

#include "mesh/mesh_change.h"
#include "source/file/fleet.h"
#include "source/file/policy_objects.h"

/* After fleet_expand and policy_objects_label. Faults and notes go to the root's reader. */
void config_mesh_read(struct config_tree *tree, const struct json_node *root,
                      const struct fleet *fleet, enum workload_knowledge knowledge,
                      struct mesh_change *change);
