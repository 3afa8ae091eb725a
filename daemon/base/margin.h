/* Keeps what a worker writes as bytes pass off the cache lines of its neighbours on the heap. Those
 * can be another worker's: flows and tunnels move, and threads may share an arena. Aligning would
 * do too, but glibc's gaps then add a fifth to an idle flow. */
#pragma once

#include "base/prelude.h"

enum {
    CACHE_LINE = 64,
    HEAP_ALIGNMENT = _Alignof(max_align_t),
    MARGIN_BYTES = CACHE_LINE - HEAP_ALIGNMENT,
};

/* Goes first and last in a structure. */
struct margin {
    uint8_t unused[MARGIN_BYTES];
};

/* For a structure with no bytes to spare, whose margins are members that passing bytes do not
 * write. `first` and `last` are the outermost that they do. */
#define ASSERT_MARGINS(type, first, last)                                                          \
    static_assert(offsetof(type, first) >= MARGIN_BYTES &&                                         \
                      offsetof(type, last) + sizeof(((type *)0)->last) + MARGIN_BYTES <=           \
                          roundup(sizeof(type), HEAP_ALIGNMENT),                                   \
                  #type " could share a written cache line")
