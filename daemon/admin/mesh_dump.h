/* The mesh as /config_dump shows it, one record at a time. Only the control thread calls these. */
#pragma once

#include "mesh/mesh.h"

#include <jansson.h>

struct mesh_dump;

/* Holds the present records of one kind, in the order of their keys. The mesh may change between
 * calls. Call all three with the mesh unlocked. NULL when out of memory. */
struct mesh_dump *mesh_dump_new(enum record_kind kind);
/* False at the end. Otherwise `*out` is the caller's, or NULL when out of memory. */
bool mesh_dump_next(struct mesh_dump *dump, json_t **out);
/* Takes NULL. */
void mesh_dump_free(struct mesh_dump *dump);
