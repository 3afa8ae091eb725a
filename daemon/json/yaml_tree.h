/* YAML as a jansson tree, so that one reader serves both notations. */
#pragma once

#include "base/error.h"

#include <jansson.h>

enum {
    YAML_MOST_DEPTH = 32,
    YAML_MOST_ALIASED = 1000000, /* values that aliases may add to a document */
};

/* Reads one document; an empty one is JSON's null. `!Tag x` becomes {"Tag": x}. Unquoted integers
 * and booleans get their type. Repeated keys are refused. NULL on failure, with line and cause. */
json_t *yaml_tree_parse(const char *text, size_t length, struct error *error);
