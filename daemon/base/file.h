/* Small files, read whole. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"

/* Reads a regular file of at most `most_bytes` into the empty buffer `out`, leaving no other copy.
 * On failure `out` is empty, the message begins with the path, and errno tells the cause. */
bool file_read(const char *path, size_t most_bytes, struct buffer *out, struct error *error);
/* The number that a file of /proc or /sys begins with: 0 if none does, -1 if it cannot be read. */
int64_t file_read_number(const char *path);

/* `path` as seen from the working folder, to be freed. NULL, with errno, on failure. */
char *file_absolute(const char *path);
/* `path` as seen from the folder of `file`, as arena_printf gives it. */
const char *file_beside(const char *file, const char *path, struct arena *arena);
/* Takes -1, and keeps errno. */
void file_close(int fd);
