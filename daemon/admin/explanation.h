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

/* explain_verdict.c */

/* Whether this daemon is the workload's proxy. */
bool explanation_serves(const struct mesh *mesh, const struct workload *workload);
/* Whether the workload may be another machine's host that leaves the port uncaptured. */
bool explanation_may_exempt(const struct mesh *mesh, const struct workload *workload,
                            uint16_t port);
/* Decides as whatever is at the end of the route would, given the same mesh. */
enum verdict explanation_follow(struct explanation *explanation, const struct route *route,
                                struct error *reason);
