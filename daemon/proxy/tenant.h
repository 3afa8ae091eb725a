/* A pod across all workers, for what it must answer for as a whole: the bytes that it holds. Any
 * worker may call these. */
#pragma once

#include "pod/pod.h"
#include "process/budget.h"

struct tenant;

/* Once for each of the pod's sites. NULL when out of memory. */
struct tenant *tenant_join(const struct pod *pod);

/* Takes NULL. */
void tenant_leave(struct tenant *tenant);

/* The calling worker's. */
struct budget_account *tenant_account(struct tenant *tenant);

size_t tenant_held_bytes(const struct tenant *tenant);

/* Whether no other holds more. Walks them all. */
bool tenant_is_heaviest(const struct tenant *tenant);
