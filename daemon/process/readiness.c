#include "process/readiness.h"

static const char *const names[BLOCKER_COUNT] = {
    [BLOCKER_CAPTURE] = "capture rules",       [BLOCKER_CARRIER] = "carrier",
    [BLOCKER_CERTIFICATES] = "certificates",   [BLOCKER_MESH] = "state manager",
    [BLOCKER_PODS] = "workload proxy manager",
};
static unsigned blockers;

void readiness_set(enum blocker blocker, bool blocking)
{
    blockers = blocking ? blockers | 1U << blocker : blockers & ~(1U << blocker);
}

bool readiness_is_ready(void)
{
    return blockers == 0;
}

void readiness_describe(struct buffer *out)
{
    const char *separator = "";
    for (unsigned blocker = 0; blocker < BLOCKER_COUNT; blocker++) {
        if (blockers & 1U << blocker) {
            buffer_printf(out, "%s%s", separator, names[blocker]);
            separator = ", ";
        }
    }
}
