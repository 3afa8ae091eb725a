/* The start of a TLS record whose end has not come. It is no part of the buffer budget: anyone can
 * make us hold one, with no certificate, and that must cost no pod its flows. */
#pragma once

#include "base/prelude.h"

/* Zeroed, it is empty; an empty one owns nothing. */
struct remainder {
    uint8_t *bytes;
    size_t length;
};

/* Needs an empty one. False when out of memory, or if that is more than a record. */
bool remainder_keep(struct remainder *remainder, const uint8_t *bytes, size_t length);

/* Moves the bytes to `out`, and returns how many. */
size_t remainder_take(struct remainder *remainder, uint8_t *out);

void remainder_clear(struct remainder *remainder);
