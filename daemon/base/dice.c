#include "base/dice.h"

#include <openssl/rand.h>

/* SplitMix64. */
uint64_t dice_next(uint64_t *state)
{
    uint64_t value = (*state += 0x9e3779b97f4a7c15U);
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
    return value ^ (value >> 31);
}

uint64_t dice_roll(void)
{
    static _Thread_local uint64_t state;
    if (state == 0)
        RAND_bytes((uint8_t *)&state, sizeof state);
    return dice_next(&state);
}
