/* Numbers as text, without printf: every connection prints several, and so may a signal handler. */
#pragma once

#include "base/prelude.h"

/* Pads with zeros, ends the text, and returns where it has ended. */
static inline char *decimal_put(char *at, uint64_t number, size_t least_digits)
{
    char digits[20];
    size_t count = 0;
    do {
        digits[sizeof digits - ++count] = (char)('0' + number % 10);
        number /= 10;
    } while (number > 0 || count < least_digits);
    at[count] = '\0';
    return mempcpy(at, digits + sizeof digits - count, count);
}
