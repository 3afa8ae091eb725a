/* The "tests" of a file: who must reach a port, and who must not. See docs/policies.md. */
#pragma once

#include "source/file/access_model.h"

enum {
    EXPECTATIONS_MOST = 4096,
    EXPECTATIONS_MOST_FAILURES = 100, /* finding the line of each takes a walk through the files */
};

/* Appends a text to the list `failures` for each caller, in each test, that fares otherwise than it
 * says. A test that makes no sense is a fault of the model's reader. */
void expectations_run(struct access_model *model, json_t *failures);
/* Appends to the list `names` what the tests call workloads, as NAME or NAMESPACE/NAME. */
void expectations_list_names(const struct json_node *root, json_t **names);
