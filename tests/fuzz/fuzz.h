/* What every NAME_fuzz.c defines and may use. A target aborts when a property does not hold. */
#pragma once

#include "../unit/test_certs.h" /* REQUIRE */

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input up to its first NUL, in a block of just that size. The caller frees it. */
static inline char *fuzz_text(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    REQUIRE(text);
    return text;
}
