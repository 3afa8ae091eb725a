/* Making JSON, also from text that came from elsewhere. */
#pragma once

#include "base/buffer.h"

#include <jansson.h>

/* As json_string, but text that is not UTF-8 gets "?" for each byte outside ASCII, so that one bad
 * name cannot fail a whole document. */
json_t *json_text(const char *text);
/* The same, but JSON's null for NULL. */
json_t *json_optional_text(const char *text);
/* These two consume `value`. If it is NULL or memory runs out, they free the container and leave
 * it NULL, which in turn fails whatever it is put into. */
void json_put(json_t **object, const char *key, json_t *value);
void json_append(json_t **list, json_t *value);
/* Appends `json` as json_dumps would write it. NULL counts as a lack of memory. */
void json_text_append(struct buffer *out, const json_t *json, size_t flags);
