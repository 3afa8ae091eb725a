/* For `status` and `doctor`: the policies that a workload lists and the mesh lacks. */
#pragma once

#include "mesh/mesh.h"

#include <jansson.h>

/* A list of {"policy", "overdue", "cause", "cure"}, or NULL when out of memory. `workload` may be
 * NULL. */
json_t *missing_policies_json(const struct mesh *mesh, const struct workload *workload);
