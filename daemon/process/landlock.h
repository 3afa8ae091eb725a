/* Landlock, as a second wall behind the carrier's filter: no file, no Unix socket by path or by
 * abstract name, and no signal to or trace of another process, as far as the kernel's version goes.
 */
#pragma once

#include "base/prelude.h"

/* Before any thread starts, and after confinement_keep_only. A kernel may lack it. */
void landlock_start(void);
/* The version that is in force, or 0. */
int landlock_version(void);
