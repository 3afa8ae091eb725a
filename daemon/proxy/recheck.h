/* Authorizes live flows again after a change, a slice of a turn at a time, so that traffic goes on
 * however many flows and rules there are. */
#pragma once

#include "proxy/site.h"

/* Call for each of a worker's sites when the mesh has changed. */
void recheck_if_changed(struct site *site);
/* Closes the flow, of either direction, if it would now be denied. */
void recheck_flow(struct site *site, struct flow *flow);
