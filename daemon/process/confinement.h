/* What the daemon gives up, so that a fault in it does less harm. See docs/threat-model.md. */
#pragma once

#include "base/error.h"

#include <linux/capability.h>

#define CAPABILITY(number) (UINT64_C(1) << (number))

/* The calling thread's effective capabilities. */
uint64_t confinement_capabilities(void);
/* Gives up core dumps, new privileges, and the capabilities that the settings have no use for. Call
 * it before any thread starts, since each has capabilities of its own. */
bool confinement_drop_privileges(bool from_file, struct error *error);
/* From now on, a system call outside the allow-list goes to process/refused_calls.h, on every
 * thread. No thread can be started afterwards. Call it on the control thread. */
bool confinement_filter_system_calls(struct error *error);
