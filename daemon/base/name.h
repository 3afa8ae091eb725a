/* Interned, reference-counted strings. Equal names are one pointer. Any thread may call these. */
#pragma once

#include "base/prelude.h"

/* A new reference to the name with this text. NULL when out of memory. */
const char *name_intern(const char *text);
/* `name` must have come from name_intern. Both take NULL. Neither locks, but for the last unref. */
const char *name_ref(const char *name);
void name_unref(const char *name);

/* Whether `text`, as a person typed it, is NAME or NAMESPACE/NAME. */
bool name_is_called(const char *text, const char *namespace, const char *name);
