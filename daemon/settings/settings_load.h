/* Fills a struct settings. Later sources win: defaults, the file or PROXY_CONFIG, variables. */
#pragma once

#include "settings/settings.h"
#include "json/json_reader.h"

/* Istio's MeshConfig, if it is mounted. */
#define MESH_FILE "./etc/istio/config/mesh"

/* For a proxy with no file: ztunnel's environment. Free `out` whatever the result. */
bool settings_load_environment(struct settings *out, struct error *error);

/* Starts `out` from the "settings" object, present or not, of the file at `path`. Faults go to the
 * node's reader. Then call settings_override, and free `out` whatever the result. */
void settings_read_file(const struct json_node *object, const char *path, struct settings *out);
bool settings_override(struct settings *out, struct error *error);

/* Once the log has started. */
void settings_log_warnings(const struct settings *loaded);

/* Fails, naming it, if a setting that takes a restart differs. */
bool settings_check_reload(const struct settings *running, const struct settings *next,
                           struct error *error);
void settings_free(struct settings *owner);

/* The variables that are read and have no row in the table. Ends with a NULL name. */
extern const struct other_variable {
    const char *name;
    const char *help;
} settings_other_variables[];
