/* Threads that run until the process exits. */
#pragma once

#include "base/error.h"

#include <pthread.h>

/* Starts a detached thread that takes no signals but the fatal ones of process/crash.h. `name` has
 * at most 15 bytes. `out` may be NULL. */
bool thread_start(const char *name, void (*run)(void *argument), void *argument, pthread_t *out,
                  struct error *error);
/* Lets the calling thread handle a fault, also when it has overflowed its stack. */
void thread_prepare_for_faults(void);
