/* One setting from the text of a variable. ztunnel starts with some values that it misreads or
 * cannot use. For those settings, which the table calls lenient, a usable value stands in, and a
 * warning says which. A switch is read as it is written, or not at all. */
#pragma once

#include "settings/settings_table.h"

/* NULL changes nothing, and neither does "" where it cannot mean "none". Errors and warnings begin
 * with `name`. */
bool setting_from_variable(const struct setting *row, const char *name, const char *text,
                           struct settings *out, struct error *error);
/* Turns `error` into the warning about `name` in `out->warnings`. False when out of memory. */
bool settings_warn(struct settings *out, const char *name, struct error *error);
