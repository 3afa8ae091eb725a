/* How this proxy introduces itself to istiod. */
#pragma once

#include "source/xds/xds.pb-c.h"

/* Built from the settings at the first call, and kept for good. NULL when out of memory. */
Xds__Node *xds_node(void);
