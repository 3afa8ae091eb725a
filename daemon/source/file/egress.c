#include "source/file/egress.h"

#include "base/file.h"
#include "io/file_watch.h"
#include "log/log.h"
#include "mesh/mesh.h"
#include "settings/settings_load.h"
#include "settings/settings_table.h"
#include "json/yaml_tree.h"

#include <unistd.h>

static struct file_watch *watch;

static enum egress_mode mode_for(bool registry_only, bool dry_run)
{
    return dry_run ? EGRESS_DRY_RUN : registry_only ? EGRESS_REGISTRY_ONLY : EGRESS_ALLOW_ANY;
}

void egress_apply(const struct settings *from)
{
    mesh_set_egress(mode_for(from->registry_only, from->outbound_dry_run));
}

static bool read_mode(json_t *tree, bool *registry_only, struct error *error)
{
    static const char *const modes[] = {"REGISTRY_ONLY", "ALLOW_ANY", "ALLOW_ANY_DYNAMIC_DNS"};
    struct json_reader reader;
    struct json_node root = json_reader_begin(&reader, tree, error);
    struct json_node policy = json_read_member(&root, "outboundTrafficPolicy");
    struct json_node mode = json_read_member(&policy, "mode");
    *registry_only = json_read_choice(mode, modes, ARRAY_LENGTH(modes), 1) == 0;
    return json_reader_end(&reader);
}

static bool load(struct error *error)
{
    struct buffer text = {0};
    if (!file_read(MESH_FILE, MIB, &text, error))
        return false;
    json_t *tree = yaml_tree_parse((const char *)text.data, text.length, error);
    bool registry_only = false;
    bool good = tree && read_mode(tree, &registry_only, error);
    json_decref(tree);
    buffer_free(&text);
    if (!good)
        return error_prefix(error, MESH_FILE);
    mesh_set_egress(mode_for(registry_only, settings.outbound_dry_run));
    LOG_FIELDS(LOG_INFO, LOG_CONFIG, "outbound traffic policy loaded",
               LOG_TEXT("mode", registry_only ? "REGISTRY_ONLY" : "ALLOW_ANY"));
    return true;
}

static void on_change(void *context UNUSED)
{
    struct error error;
    if (!load(&error))
        LOG_FIELDS(LOG_WARN, LOG_CONFIG, "keeping the old outbound traffic policy",
                   LOG_TEXT("error", error.text));
}

bool egress_start(struct error *error)
{
    egress_apply(&settings);
    const char *chosen = getenv(SETTING_OF(registry_only)->variable);
    if ((chosen && *chosen) || access(MESH_FILE, F_OK) != 0)
        return true;
    watch = file_watch_new(&(const char *){MESH_FILE}, 1, on_change, NULL, error);
    return watch && load(error);
}
