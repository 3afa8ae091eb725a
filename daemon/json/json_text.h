/* JSON strings for text that came from elsewhere. */
#pragma once

#include "base/buffer.h"

#include <jansson.h>

/* As json_string, but text that is not UTF-8 gets "?" for each byte outside ASCII, so that one bad
 * name cannot fail a whole document. */
json_t *json_text(const char *text);
/* Appends `json` as json_dumps would write it. NULL counts as a lack of memory. */
void json_text_append(struct buffer *out, const json_t *json, size_t flags);
