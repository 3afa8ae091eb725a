/* A message for the operator, filled in where a fault is found and logged where it is handled. */
#pragma once

#include "base/prelude.h"

struct error {
    char text[768];
};

/* Both return false, so that a caller can write `return error_set(...)`. Long text is cut. */
bool error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts "PLACE: " before the present text. */
bool error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
