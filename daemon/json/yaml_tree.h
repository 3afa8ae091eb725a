/* YAML as a jansson tree, so that one reader serves both notations. */
#pragma once

#include "base/error.h"
#include "json/json_lines.h"

#include <jansson.h>

enum {
    YAML_MOST_DEPTH = 32,
    YAML_MOST_ALIASED = 1000000, /* values that aliases may add to a document */
};

/* Reads one document; an empty one is JSON's null. `!Tag x` becomes {"Tag": x}. Unquoted integers
 * and booleans get their type. `<<` merges. Repeated keys are refused. NULL on failure, with line
 * and cause. */
json_t *yaml_tree_parse(const char *text, size_t length, struct error *error);
/* Appends each document of a stream to the list `documents`, and marks its `lines`. */
bool yaml_tree_parse_all(const char *text, size_t length, json_t *documents,
                         struct json_lines *lines, struct error *error);
