/* A set of ALLOW policies that grows by one caller and port at a time, and its YAML. */
#pragma once

#include "base/prelude.h"

#include <jansson.h>

/* Starts zeroed. */
struct suggestion {
    json_t *policies; /* by a key that sorts them */
    bool failed;      /* memory ran out */
};

/* One policy's reach. Its text is checked by the caller, and quoted all the same. */
struct suggestion_target {
    const char *namespace;
    const char *name;
    json_t *labels; /* of its selector; NULL for the service `name`, at its waypoint */
    bool is_guess;  /* the labels are */
};

/* `remark` becomes a comment beside the principal, unless it is "". */
void suggestion_allow(struct suggestion *suggestion, const struct suggestion_target *target,
                      const char *principal, uint16_t port, const char *remark);
/* Adds a policy that allows nothing, and so closes what the others leave open in the namespace. */
void suggestion_close(struct suggestion *suggestion, const char *namespace);
/* To stdout, in an order that depends only on the set. False when out of memory. */
bool suggestion_print(const struct suggestion *suggestion, bool dry_run);
void suggestion_free(struct suggestion *suggestion);
