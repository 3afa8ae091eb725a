/* The network namespaces that a set of rules is for. */
#pragma once

#include "capture/install.h"
#include "capture/rules.h"

/* Its text is the rule set's. */
struct capture_place {
    enum capture_site site;
    const char *title;
    const char *script;
    int namespace_fd;
};

/* Starts zeroed. The host, if it is among them, comes first. */
struct places {
    struct capture_place *list;
    size_t count;
    int home_fd; /* the caller's own namespace, which is the host's */
};

/* Opens all that can be opened, and enters none. Fails with the first that cannot, so that one
 * wrong path can change nothing. Close `out` whatever the result. */
bool places_open(const struct rule_set *rules, struct places *out, struct error *error);
/* Moves the calling thread there, until places_leave or the next call. */
bool place_enter(const struct places *places, const struct capture_place *place,
                 struct error *error);
void places_leave(const struct places *places);
/* Leaves first. */
void places_close(struct places *places);
