/* Assertions guard our own logic, never input. There are two kinds:
 *
 *   assert  for what the whole process rests on, such as which thread owns a store. It aborts.
 *   CHECK   for what concerns one flow or tunnel. It aborts only under a sanitizer, and so in the
 *           tests. In a release it logs, counts and gives false, and the caller ends that one. */
#pragma once

#include "base/prelude.h"

#define CHECK(condition) ((condition) || check_failed(#condition, __FILE__, __LINE__))
/* The cause with which a caller ends what a CHECK was about. */
#define CHECK_CAUSE "an internal check failed"

/* Returns false, if it returns. */
bool check_failed(const char *condition, const char *file, int line);
extern _Atomic uint64_t check_failures;
