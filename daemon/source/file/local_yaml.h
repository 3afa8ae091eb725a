/* ztunnel's local YAML: workloads, services and policies that are read once, at start. */
#pragma once

#include "base/error.h"

/* Puts what LOCAL_XDS_PATH or LOCAL_XDS holds into the mesh. Does nothing if neither is set. */
bool local_yaml_load(struct error *error);
