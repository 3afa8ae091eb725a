/* Callers that a file does not list, and that its policies might let in all the same. "Nobody else"
 * is tested with these. */
#pragma once

#include "source/file/access_model.h"

/* Shows `visit` a stranger of each usual kind, and one for each entry of the ALLOW rules that apply
 * to the target, until it returns false. */
void strangers_visit(const struct access_target *target,
                     bool (*visit)(void *context, const struct access_caller *caller),
                     void *context);
