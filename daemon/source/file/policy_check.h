/* Refuses the policies of a file that cannot mean what they say. */
#pragma once

#include "source/file/mesh_json.h"

struct policy_scrutiny {
    size_t translated_count; /* so many of the last policies were made from objects of Istio */
    bool is_partial;         /* the file need not have all of the mesh */
};

/* Call after mesh_json_read has read `object` into `change`. Faults go to the node's reader. Of
 * ztunnel's dialect, only what would let more in than it says is refused. */
void policy_check(const struct json_node *object, enum mesh_dialect dialect,
                  const struct mesh_change *change, struct policy_scrutiny scrutiny);
