/* JSON strings for text that came from elsewhere. */
#pragma once

#include <jansson.h>

/* As json_string, but text that is not UTF-8 gets "?" for each byte outside ASCII, so that one bad
 * name cannot fail a whole document. */
json_t *json_text(const char *text);
