#include "control/local_yaml.h"

#include "base/file.h"
#include "base/settings.h"
#include "base/yaml_tree.h"
#include "control/config_file.h"
#include "mesh/mesh_json.h"

#include <malloc.h>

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
    json_decref(tree);
    bool loaded = json_reader_end(&reader) && mesh_replace_local(&change, error);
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
