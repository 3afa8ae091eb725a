#include "source/file/local_yaml.h"

#include "base/file.h"
#include "log/log.h"
#include "settings/settings.h"
#include "source/file/config_file.h"
#include "source/file/mesh_json.h"
#include "source/file/policy_check.h"
#include "json/yaml_tree.h"

#include <malloc.h>

/* The format is ztunnel's, and so is its default. */
static void warn_of_plaintext(const struct json_node *root)
{
    struct json_node workloads = json_read_member(root, "workloads");
    size_t count = 0;
    JSON_READ_ELEMENTS (workload, &workloads)
        count += !json_read_member(&workload, "protocol").value;
    if (count > 0)
        LOG_FIELDS(LOG_WARN, LOG_CONFIG, "workloads with no protocol are reached in plaintext",
                   LOG_NUMBER("workloads", count));
}

static bool load(const char *source, const char *text, size_t length, struct error *error)
{
    json_t *tree = yaml_tree_parse(text, length, error);
    if (!tree)
        return error_prefix(error, "%s", source);
    struct mesh_change change = {0};
    struct json_reader reader;
    struct json_node root = json_reader_begin(&reader, tree, error);
    JSON_READ_KEYS(root, "workloads", "services", "policies");
    mesh_json_read(&root, MESH_DIALECT_ZTUNNEL, &change);
    policy_check(&root, MESH_DIALECT_ZTUNNEL, &change, (struct policy_scrutiny){0});
    warn_of_plaintext(&root);
    /* A file that a failed template or a full disk has emptied would lift every policy. */
    bool has_lists = false;
    JSON_READ_MEMBERS (member, &root)
        has_lists |= member.value != NULL;
    json_decref(tree);
    bool loaded = json_reader_end(&reader) &&
                  (has_lists || error_set(error, "it is empty. If there is nothing to load, say so "
                                                 "with \"workloads: []\"")) &&
                  mesh_replace_local(&change, error);
    mesh_change_discard(&change);
    malloc_trim(0);
    return loaded || error_prefix(error, "%s", source);
}

bool local_yaml_load(struct error *error)
{
    if (settings.local_xds[0])
        return load("LOCAL_XDS", settings.local_xds, strlen(settings.local_xds), error);
    const char *path = settings.local_xds_path;
    if (!path[0])
        return true;
    struct buffer text = {0};
    bool loaded = file_read(path, CONFIG_MOST_BYTES, &text, error)
                      ? load(path, (const char *)text.data, text.length, error)
                      : error_prefix(error, "LOCAL_XDS_PATH");
    buffer_free(&text);
    return loaded;
}
