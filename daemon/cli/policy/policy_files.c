#include "cli/policy/policy_files.h"

#include "cli/flows/workload_names.h"
#include "settings/settings_load.h"
#include "source/file/istio_object.h"

static void note_name(struct policy_files *files, const char *namespace, const char *name,
                      size_t length, size_t position)
{
    struct error key;
    error_set(&key, "%s/%.*s", namespace, (int)length, name);
    if (length > 0 && !json_object_get(files->positions, key.text) &&
        json_object_set_new_nocheck(files->positions, key.text,
                                    json_integer((json_int_t)position)) != 0)
        json_read_fail(files->root, "out of memory");
}

static int64_t position_of(const struct policy_files *files, const char *namespace,
                           const char *name, size_t length)
{
    struct error key;
    error_set(&key, "%s/%.*s", namespace, (int)length, name);
    const json_t *position = json_object_get(files->positions, key.text);
    return position ? json_integer_value(position) : -1;
}

int64_t policy_files_find(const struct policy_files *files, const char *namespace, const char *name)
{
    int64_t position = position_of(files, namespace, name, strlen(name));
    return position >= 0 ? position : position_of(files, namespace, name, family_name_length(name));
}

/* Whole names come first, so that none is hidden by the short form of another. */
static void index_workloads(struct policy_files *files)
{
    struct json_node entries = json_read_member(&files->root, "workloads");
    for (int is_short = 0; is_short <= 1; is_short++) {
        JSON_READ_ELEMENTS (entry, &entries) {
            const char *namespace = json_read_text(json_read_member(&entry, "namespace"), "");
            const char *name = json_read_text(json_read_member(&entry, "name"), "");
            const char *owner = json_read_text(json_read_member(&entry, "workloadName"), "");
            note_name(files, namespace, name, is_short ? owner_name_length(name) : strlen(name),
                      entry.index);
            note_name(files, namespace, owner, is_short ? strlen(owner) : 0, entry.index);
        }
    }
}

size_t policy_files_workload_count(const struct policy_files *files)
{
    return json_array_size(json_object_get(files->tree.root, "workloads"));
}

void policy_files_add(struct policy_files *files, json_t *workload, struct json_node original)
{
    const char *namespace = json_string_value(json_object_get(workload, "namespace")) ?: "";
    const char *name = json_string_value(json_object_get(workload, "name")) ?: "";
    const char *owner = json_string_value(json_object_get(workload, "workloadName")) ?: "";
    note_name(files, namespace, name, strlen(name), policy_files_workload_count(files));
    note_name(files, namespace, owner, strlen(owner), policy_files_workload_count(files));
    config_tree_append(&files->tree, "workloads", workload, original);
}

/* `pod` is the object itself, or its template. Of the pods of one controller, the first stands for
 * all. */
static void add_pod(struct policy_files *files, const struct json_node *object,
                    const struct json_node *pod)
{
    struct json_node metadata = json_read_required(object, "metadata");
    const char *name = json_read_text(json_read_required(&metadata, "name"), "");
    const char *namespace = json_read_text(json_read_member(&metadata, "namespace"),
                                           config_tree_namespace(&files->root));
    size_t length = pod == object ? owner_name_length(name) : strlen(name);
    if (position_of(files, namespace, name, length) >= 0)
        return;
    struct json_node pod_metadata = json_read_member(pod, "metadata");
    struct json_node spec = json_read_member(pod, "spec");
    const char *account = json_read_text(json_read_member(&spec, "serviceAccountName"), "default");
    json_t *labels = istio_labels_read(json_read_member(&pod_metadata, "labels")) ?: json_object();
    const json_t *app =
        json_object_get(labels, "app") ?: json_object_get(labels, "app.kubernetes.io/name");
    policy_files_add(files,
                     json_pack("{ss% ss% ss ss ss so}", "name", name, length, "workloadName", name,
                               pod == object ? family_name_length(name) : length, "namespace",
                               namespace, "serviceAccount", account, "canonicalName",
                               json_string_value(app) ?: "", "labels", labels),
                     *object);
}

static void add_manifest(struct policy_files *files, json_t *value)
{
    static const char *const controllers[] = {"Deployment", "StatefulSet", "DaemonSet", "Job",
                                              "CronJob"};
    struct json_node object = {&files->reader, .value = value};
    const char *kind = json_read_text(json_read_member(&object, "kind"), "");
    if (strcmp(kind, "Pod") == 0)
        add_pod(files, &object, &object);
    for (size_t i = 0; i < ARRAY_LENGTH(controllers); i++) {
        if (strcmp(kind, controllers[i]) != 0)
            continue;
        struct json_node spec = json_read_required(&object, "spec");
        struct json_node job = json_read_member(&spec, "jobTemplate");
        struct json_node job_spec = json_read_member(&job, "spec");
        struct json_node template = json_read_required(job.value ? &job_spec : &spec, "template");
        add_pod(files, &object, &template);
    }
}

bool policy_files_open(struct policy_files *files, char *const *paths, size_t count,
                       struct error *error)
{
    struct config_tree *tree = &files->tree;
    tree->is_for_tools = true;
    for (size_t i = 0; i < count; i++)
        if (!config_tree_add(tree, paths[i], error))
            return false;
    if (!config_tree_merge(tree, error))
        return false;
    files->root = config_tree_read(tree, &files->reader, error);
    struct json_node own_settings = json_read_member(&files->root, "settings");
    settings_read_file(&own_settings, "", &settings);
    if (files->reader.failed || !settings_override(&settings, error))
        return false;
    settings.host_name = "-"; /* the answers are the same on any machine */
    files->is_whole = !*settings.xds_address && (json_object_get(tree->root, "hosts") ||
                                                 json_object_get(tree->root, "localWorkloads"));

    fleet_expand(tree, &files->root, &settings, &files->fleet);
    policy_objects_label(tree, &files->root);
    files->positions = json_object();
    index_workloads(files);
    files->reader.scalars_are_text = true;
    for (size_t i = 0; !files->is_whole && i < json_array_size(tree->objects); i++)
        add_manifest(files, json_array_get(tree->objects, i));
    files->reader.scalars_are_text = false;
    return !files->reader.failed;
}

const json_t *policy_files_labels(const struct policy_files *files, int64_t position)
{
    return json_object_get(
        json_array_get(json_object_get(files->tree.root, "workloads"), (size_t)position), "labels");
}

bool policy_files_read_mesh(struct policy_files *files)
{
    config_mesh_read(&files->tree, &files->root, &files->fleet,
                     files->is_whole ? WORKLOADS_WHOLE : WORKLOADS_SOME, &files->mesh);
    const struct record_list *records = &files->mesh.added;
    for (size_t i = 0; i < records->count; i++)
        if (records->records[i]->kind == RECORD_WORKLOAD)
            buffer_append(&files->records, (const void *)&records->records[i],
                          sizeof records->records[i]);
    if (files->records.failed)
        json_read_fail(files->root, "out of memory");
    return !files->reader.failed;
}

const struct workload *policy_files_record(const struct policy_files *files, int64_t position)
{
    assert(position >= 0 && (size_t)position < files->records.length / sizeof(struct workload *));
    return ((const struct workload *const *)files->records.data)[position];
}

void policy_files_close(struct policy_files *files)
{
    json_reader_end(&files->reader);
    json_decref(files->positions);
    buffer_free(&files->records);
    mesh_change_discard(&files->mesh);
    fleet_free(&files->fleet);
    config_tree_free(&files->tree);
}
