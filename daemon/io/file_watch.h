/* Tells when files change, however that is done: written in place, renamed over, removed, made
 * anew with their folder, or reached through a symlink that is swapped (as Kubernetes does).
 * For the control thread only. */
#pragma once

#include "base/error.h"

struct file_watch;

/* `on_change` runs on the control loop once a burst of changes to any of `paths` has settled. The
 * paths are copied and need not exist. Start watching before the first read, or a change between
 * the two is missed. NULL on failure. */
struct file_watch *file_watch_new(const char *const *paths, size_t count,
                                  void (*on_change)(void *context), void *context,
                                  struct error *error);
/* May be called from `on_change`. Takes NULL. */
void file_watch_free(struct file_watch *watch);
