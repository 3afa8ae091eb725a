/* What would become of a connection, by the functions that decide for real ones. Sends nothing. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* `from` is a workload's NAME, NAMESPACE/NAME or uid, or any address. `to` is HOST:PORT, with an
 * address or the name of a service or a workload. Gives {"verdict", "reason", "steps",
 * "candidates"}, as in docs/troubleshooting.md, or NULL if the question makes no sense. Call with
 * the mesh unlocked. */
json_t *explain_json(const char *from, const char *to, struct error *error);
