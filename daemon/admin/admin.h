/* The HTTP endpoints: readiness, metrics and administration; and the socket that the tools ask. */
#pragma once

#include "admin/ports.h"

/* On a carrier's control thread. Takes the listeners that `ports` names, and serves them for good.
 */
bool admin_start(const struct admin_ports *ports, struct descriptors *listeners,
                 struct error *error);
