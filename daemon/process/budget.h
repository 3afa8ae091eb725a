/* The node-wide budget for bytes that wait in queues, and how close they are to it. */
#pragma once

#include "base/prelude.h"

enum budget_level {
    BUDGET_AMPLE,
    BUDGET_TIGHT,    /* half is used: windows shrink, and heavy pods lose their headroom */
    BUDGET_SHORT,    /* three quarters: the heaviest pod gets no more credit */
    BUDGET_EXCEEDED, /* seven eighths, the rest being for bytes on their way: flows are reset */
};

/* Call before threads start. Until then the budget has no end. Returns its bytes. */
size_t budget_start(void);
/* Reads a counter that all threads share, so it is not for every chunk of a flow that moves. */
enum budget_level budget_level(void);
/* The bytes that may still be queued before the budget is short. */
size_t budget_left_bytes(void);
