/* The files that the policy tools are given: a host's configuration, or Istio's objects and tests.
 * Kubernetes' pods and their controllers among them count as workloads. It sets `settings`. */
#pragma once

#include "base/buffer.h"
#include "source/file/config_mesh.h"

/* Starts zeroed, and must stay where it is. Close it whatever the results. */
struct policy_files {
    struct config_tree tree;
    struct json_reader reader; /* faults go to the error that policy_files_open was given */
    struct json_node root;
    struct fleet fleet;
    bool is_whole;     /* a host's: no other workload meets its policies */
    json_t *positions; /* among the workloads, by each NAMESPACE/NAME that a log may have for one */
    struct mesh_change mesh;
    struct buffer records; /* of the workloads, by position */
};

bool policy_files_open(struct policy_files *files, char *const *paths, size_t count,
                       struct error *error);
size_t policy_files_workload_count(const struct policy_files *files);
/* The position of the workload that a log calls so, or -1. */
int64_t policy_files_find(const struct policy_files *files, const char *namespace,
                          const char *name);
const json_t *policy_files_labels(const struct policy_files *files, int64_t position);
/* Adds an entry of "workloads", and consumes it. */
void policy_files_add(struct policy_files *files, json_t *workload, struct json_node original);

/* Once all are added. */
bool policy_files_read_mesh(struct policy_files *files);
const struct workload *policy_files_record(const struct policy_files *files, int64_t position);
void policy_files_close(struct policy_files *files);
