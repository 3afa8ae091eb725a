#include "source/file/config_mesh.h"

#include "source/file/config_leaks.h"
#include "source/file/host_capture.h"
#include "source/file/lockout.h"
#include "source/file/mesh_json.h"
#include "source/file/policy_check.h"

/* So that a shared file is good for every host or for none. */
static void check_hosts(const struct json_node *root, const struct fleet *fleet,
                        const struct mesh_change *change)
{
    struct json_node entries = json_read_member(root, "workloads");
    for (size_t i = 0, position = 0;
         fleet->places && i < change->added.count && !root->reader->failed; i++) {
        const struct workload *workload = (const struct workload *)change->added.records[i];
        if (change->added.records[i]->kind != RECORD_WORKLOAD)
            continue;
        struct json_node entry = json_read_element(&entries, position++);
        struct host_place *place = fleet_read_place(fleet, root, workload->labels.namespace,
                                                    workload->labels.name, &settings);
        struct error error;
        if (place &&
            !host_capture_judges(place, workload, change, &settings, PORT_SSH, &(bool){0}, &error))
            json_read_fail(entry, "%s", error.text);
        free(place);
    }
}

void config_mesh_read(struct config_tree *tree, const struct json_node *root,
                      const struct fleet *fleet, enum workload_knowledge knowledge,
                      struct mesh_change *change)
{
    size_t written = json_array_size(json_object_get(tree->root, "policies"));
    policy_objects_expand(tree, root, knowledge);
    struct policy_scrutiny scrutiny = {json_array_size(json_object_get(tree->root, "policies")) -
                                           written,
                                       knowledge == WORKLOADS_SOME};
    mesh_json_read(root, MESH_DIALECT_HBONED, change);
    policy_check(root, MESH_DIALECT_HBONED, change, scrutiny);
    struct json_node workloads = json_read_member(root, "workloads");
    config_leaks_check_addresses(&workloads, change);
    lockout_add_policy(root, change);
    check_hosts(root, fleet, change);
}
