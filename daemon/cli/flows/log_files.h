/* Reads access logs into edges. */
#pragma once

#include "cli/flows/edges.h"

enum {
    LOG_MOST_LINE_BYTES = 64 * KIB
};

/* Reads each of `paths`, gzipped or not, and then finishes `edges`. With no path, and for "-", it
 * reads standard input. Warns on stderr of broken lines and of lost events. Fails if there is no
 * flow at all. */
bool log_files_read(char *const *paths, size_t count, struct edges *edges, struct error *error);
