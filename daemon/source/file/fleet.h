/* The "hosts" of a file that many machines share. Each becomes a workload, and the one that this
 * machine is becomes its local workload too. See docs/fleet.md. */
#pragma once

#include "settings/settings.h"
#include "source/file/config_tree.h"
#include "source/file/host_place.h"

enum {
    FLEET_MOST_HOSTS = 10000
};

/* Starts zeroed. Free it whatever the result. */
struct fleet {
    json_t *places;       /* by NAMESPACE/NAME: what host_place_read takes */
    const char *own_name; /* the key of this machine among the hosts, or NULL. Lasts as the tree */
    enum host_state own_state;
    size_t written_range_count; /* the first so many meshRanges are the file's own */
    struct error stranger;      /* why this machine cannot run from the file, or "" */
    struct buffer spared;       /* both of struct cidr, as in struct host_place */
    struct buffer locked;
};

/* Adds to the tree's "workloads", "localWorkloads", "trustRoots" and "meshRanges". Faults go to the
 * root's reader. */
void fleet_expand(struct config_tree *tree, const struct json_node *root,
                  const struct settings *options, struct fleet *out);
/* The place of a workload that is one of the hosts, from malloc; or NULL. */
struct host_place *fleet_read_place(const struct fleet *fleet, const struct json_node *root,
                                    const char *namespace, const char *name,
                                    const struct settings *options);
/* Tells this machine's place of the others. It borrows from `fleet`. */
void fleet_complete_place(const struct fleet *fleet, struct host_place *place);
void fleet_free(struct fleet *fleet);
