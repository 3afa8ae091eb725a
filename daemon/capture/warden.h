/* The warden: a child of a daemon that runs from a file. It holds the capture rules in line with
 * that file, which the daemon's filter forbids it to do itself. It reads no key and no byte from
 * the network, and ends with the daemon. */
#pragma once

#include "base/error.h"

/* Call before any thread starts, and before privileges are dropped. Opens
 * source/file/warden_link.h. */
bool warden_start(const char *config_path, struct error *error);
