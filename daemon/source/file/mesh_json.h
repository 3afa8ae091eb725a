/* Reads the mesh from a jansson tree, in the schema of ztunnel's local YAML. */
#pragma once

#include "mesh/mesh_change.h"
#include "json/json_reader.h"

enum mesh_dialect {
    /* ztunnel's required keys and empty defaults. Numbers and booleans may stand for text. */
    MESH_DIALECT_ZTUNNEL,
    /* The same names with more defaults, some from `settings`, and "meshRanges": a list of CIDRs.
     */
    MESH_DIALECT_HBONED,
};

/* Adds the "workloads", "services" and "policies" of `object` to `change`, for mesh_replace_local.
 * Other keys of `object` are the caller's to check. Faults go to the node's reader. The mesh is not
 * touched, and `change` keeps nothing of the tree; discard it if it is not used. */
void mesh_json_read(const struct json_node *object, enum mesh_dialect dialect,
                    struct mesh_change *change);
