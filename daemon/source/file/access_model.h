/* Who may reach whom under the records of a file, before any mesh holds them. Each question is put
 * to the functions that judge real connections. */
#pragma once

#include "mesh/authz/authz.h"
#include "mesh/mesh_change.h"
#include "source/file/fleet.h"

enum {
    ACCESS_MOST_STEPS =
        20000000 /* records and rules looked at, so that a reload cannot stall the daemon */
};

struct access_model {
    const struct json_node *root; /* its reader gets the faults */
    const struct mesh_change *mesh;
    const struct fleet *fleet;
    bool enforces_dry_runs;
    size_t steps;
};

/* One port of one workload. */
struct access_target {
    struct access_model *model;
    struct mesh_options options;
    struct authz_trial trial;
    size_t steps; /* that one question may take */
    uint16_t port;
    bool is_exempt;        /* it is a host's, and nothing is tunnelled to it */
    bool judges_plaintext; /* not on a port that a host leaves uncaptured */
};

struct access_caller {
    const char *identity; /* NULL for plaintext */
    struct ip ip;
};

enum access {
    ACCESS_ALLOWED,
    ACCESS_DENIED,
    ACCESS_UNGUARDED, /* the policies deny it, but the workload need have no proxy */
};

/* `out` must stay where it is. Close it whatever the result; false after a fault. */
bool access_target_open(struct access_model *model, const struct workload *workload, uint16_t port,
                        struct access_target *out);
void access_target_close(struct access_target *target);

/* How a workload calls the target: through a tunnel if both take part in the mesh. */
struct access_caller access_caller_of(const struct access_target *target,
                                      const struct workload *source);
/* `why` may be NULL. Past ACCESS_MOST_STEPS it records a fault. */
enum access access_judge(const struct access_target *target, const struct access_caller *caller,
                         struct error *why);
