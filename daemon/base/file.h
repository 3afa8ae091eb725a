/* Small files, read whole. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Reads a regular file of at most `most_bytes` into the empty buffer `out`, leaving no other copy.
 * On failure `out` is empty, the message begins with the path, and errno tells the cause. */
bool file_read(const char *path, size_t most_bytes, struct buffer *out, struct error *error);

/* `path` as seen from the working folder, to be freed. NULL, with errno, on failure. */
char *file_absolute(const char *path);
/* `path` as seen from the folder of `file`, to be freed. NULL when out of memory. */
char *file_beside(const char *file, const char *path);
