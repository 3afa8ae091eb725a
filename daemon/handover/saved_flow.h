/* Saves an established flow, and makes it again. */
#pragma once

#include "flow/flow.h"
#include "handover/cargo.h"
#include "handover/saved_flow.pb-c.h"
#include "tunnel/saved_tunnel.h"

/* Changes nothing. `tunnel_number` is as in SavedFlow. With a `cargo`, the bytes that it holds are
 * listed there. NULL when out of memory. */
SavedFlow *flow_save(const struct flow *flow, uint32_t tunnel_number, struct arena *arena,
                     struct descriptors *descriptors, struct cargo *cargo);
/* Gives a flow that is held. `tunnel` is the restored one that has its stream, or NULL. NULL if it
 * is malformed or memory ran out. */
struct flow *flow_restore(const SavedFlow *saved, struct tunnel *tunnel,
                          struct descriptors *descriptors, struct cargo *cargo);
