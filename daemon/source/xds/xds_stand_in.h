/* What takes the place of a refused xDS resource that has no earlier version to keep. With nothing
 * there, a policy would let its clients in, and an address of the mesh would get plaintext. */
#pragma once

#include "mesh/draft.h"
#include "source/xds/xds_resources.h"

#include <protobuf-c/protobuf-c.h>

/* A policy that denies everything in its scope, or a workload or service whose addresses refuse
 * connections. NULL if none is needed, or out of memory. */
struct record *xds_stand_in(enum xds_type type, const char *name, ProtobufCBinaryData payload);
