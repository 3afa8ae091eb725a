/* Quick random numbers for balancing, jitter and trace ids. Never for keys. */
#pragma once

#include "base/prelude.h"

/* The next number of the sequence that `state` stands for. Any seed will do. */
uint64_t dice_next(uint64_t *state);
/* The next number of this thread's own sequence. */
uint64_t dice_roll(void);
