/* What the daemon gives up, so that a fault in it does less harm. See docs/threat-model.md. */
#pragma once

#include "base/error.h"

#include <linux/capability.h>

#define CAPABILITY(number) (UINT64_C(1) << (number))

/* The calling thread's effective capabilities. */
uint64_t confinement_capabilities(void);
/* Gives up core dumps, new privileges, and all other capabilities. Call it before any thread
 * starts, since each has capabilities of its own. */
bool confinement_keep_only(uint64_t capabilities, struct error *error);
/* The same for the keeper, with those that the settings have a use for. */
bool confinement_drop_privileges(bool from_file, struct error *error);
