/* The keeper: the process that was started. It holds the capabilities, the keys, the token and the
 * pods' namespaces, and talks to the control plane. Its carrier does all the rest. */
#pragma once

#include "base/error.h"

/* Runs the daemon until it has drained. The path is NULL without --config. */
bool keeper_serve(const char *config_path, bool replace, struct error *error);
