/* Finds the ways in which a file's mesh would reach an HBONE workload in plaintext. Faults go to
 * the node's reader. */
#pragma once

#include "mesh/mesh_change.h"
#include "json/json_reader.h"

/* `workloads` is the list that the workloads of `mesh` were read from. */
void config_leaks_check_addresses(const struct json_node *workloads,
                                  const struct mesh_change *mesh);
/* For the local workload at `node`, whose record is `local`. */
void config_leaks_check_networks(struct json_node node, const struct mesh_change *mesh,
                                 const struct workload *local);
