/* What the files behind `explain` share. */
#pragma once

#include "mesh/route/route.h"

#include <jansson.h>

enum verdict {
    VERDICT_ALLOWED,
    VERDICT_DENIED,
    VERDICT_NO_ROUTE,
    VERDICT_UNKNOWN,
    VERDICT_COUNT
};

struct explanation {
    const struct mesh *mesh;
    struct outbound_query query; /* its source is NULL if the mesh has no record of it */
    json_t *steps; /* of the route, or of the candidate at hand; NULL to say nothing */
    bool failed;
};

/* explain.c */
void explanation_say(struct explanation *explanation, const char *format, ...) PRINTF_LIKE(2, 3);

/* explain_target.c */

enum {
    EXPLAIN_MOST_TARGETS = 32
};
/* The addresses that the application may dial for a name, all of one family. */
struct explain_targets {
    struct ip ips[EXPLAIN_MOST_TARGETS];
    size_t count; /* those that did not fit too */
    uint16_t port;
};
bool explanation_find_targets(struct explanation *explanation, const char *to,
                              struct explain_targets *out, struct error *error);
/* Of the source, which the mesh need not know. */
const char *explanation_network(const struct explanation *explanation);
const char *explanation_namespace(const struct explanation *explanation);
bool explanation_has_family(const struct explanation *explanation, bool v4);

/* explain_verdict.c */

/* Whether this daemon is the workload's proxy. */
bool explanation_serves(const struct mesh *mesh, const struct workload *workload);
/* Whether the workload may be another machine's host that leaves the port uncaptured. */
bool explanation_may_exempt(const struct mesh *mesh, const struct workload *workload,
                            uint16_t port);
/* Decides as whatever is at the end of the route would, given the same mesh. */
enum verdict explanation_follow(struct explanation *explanation, const struct route *route,
                                struct error *reason);
