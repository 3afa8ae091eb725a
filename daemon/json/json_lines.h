/* The lines on which the values of parsed trees begin, which jansson does not keep. */
#pragma once

#include "base/buffer.h"

#include <jansson.h>

/* Starts zeroed. */
struct json_lines {
    struct buffer marks;
};

/* `position` counts the members or elements of `container`. A document's root is an element of the
 * list of documents. Takes a NULL `lines`. Out of memory, a line is only lost. */
void json_lines_mark(struct json_lines *lines, const json_t *container, size_t position,
                     size_t line);
/* 0 if it is not known. */
size_t json_lines_find(const struct json_lines *lines, const json_t *container, size_t position);
/* Marks all of `root`, which jansson has read from `text`. Returns the line of the root itself. */
size_t json_lines_scan(struct json_lines *lines, json_t *root, const char *text);
void json_lines_free(struct json_lines *lines);
