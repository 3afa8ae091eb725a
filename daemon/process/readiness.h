/* What keeps the daemon from being ready. For the control thread only. */
#pragma once

#include "base/buffer.h"

enum blocker {
    BLOCKER_CAPTURE,      /* "capture rules": with a file, they are not what it asks for */
    BLOCKER_CARRIER,      /* "carrier": there is none, or one after another has died */
    BLOCKER_CERTIFICATES, /* "certificates": a successor still lacks some of its pods' */
    BLOCKER_MESH,         /* "state manager": no first sync yet */
    BLOCKER_PODS,         /* "workload proxy manager": no snapshot of the pods, or one is pending */
    BLOCKER_COUNT,
};

void readiness_set(enum blocker blocker, bool blocking);
bool readiness_is_ready(void);
/* Appends the names of the blockers, sorted and joined by ", ". */
void readiness_describe(struct buffer *out);
