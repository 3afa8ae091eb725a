/* Sets the mesh's egress mode: from the settings and, under Istio, from its MeshConfig, which
 * istiod does not send. For the control thread only. */
#pragma once

#include "base/error.h"
#include "settings/settings.h"

/* With a file: at the start, and after each reload. */
void egress_apply(const struct settings *from);
/* Without one: follows MESH_FILE from now on, unless the variable decides. */
bool egress_start(struct error *error);
