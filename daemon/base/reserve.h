/* Memory set aside for state that many flows depend on: a tunnel's and an event loop's. A flow's
 * own allocations never come from here, so when malloc fails, the flow that asked is the one that
 * ends. Everything works from any thread. */
#pragma once

#include "base/error.h"

/* Call before threads start. The pages take no memory until they are used. */
bool reserve_start(size_t bytes, struct error *error);
/* For when malloc has failed. NULL if the reserve has no room either. */
void *reserve_take(size_t size);
size_t reserve_used_bytes(void);

/* As their namesakes, with the reserve behind them. They take memory from either source. */
void *reserve_malloc(size_t size);
void *reserve_calloc(size_t count, size_t size);
void *reserve_realloc(void *memory, size_t size);
void reserve_free(void *memory);
size_t reserve_usable_size(void *memory);
bool reserve_owns(const void *memory);
