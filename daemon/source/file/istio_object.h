/* What the readers of Istio's objects share. They write policies in the form of mesh_json.h. */
#pragma once

#include "source/file/config_tree.h"

#define ISTIO_ROOT_NAMESPACE "istio-system" /* unless the file names another */

struct istio_object {
    struct config_tree *tree;
    struct json_node node;
    struct json_node metadata; /* these two point to `node` */
    struct json_node spec;
    const char *name;
    const char *namespace;
    bool is_in_root;  /* the root namespace, whose objects reach all others */
    json_t *selector; /* its matchLabels, never empty; or NULL */
};

/* Fills `out`, which must stay where it is. The rest of the spec is the caller's to read. */
void istio_object_read(struct config_tree *tree, const struct json_node *root, json_t *value,
                       struct istio_object *out);
const char *istio_root_namespace(const struct json_node *root);
/* Whether its selector, if it has one, fits a workload's labels. */
bool istio_object_selects(const struct istio_object *object, const json_t *labels);
/* A copy of a map of labels in which each value is text. NULL if it is absent. */
json_t *istio_labels_read(struct json_node labels);
/* A member that may be left out, but not left empty: Istio would take that for "any". */
struct json_node istio_read_filled(const struct json_node *object, const char *key);
/* Consumes `rules`. */
void istio_object_add_policy(const struct istio_object *object, const char *name, const char *scope,
                             bool deny, bool dry_run, json_t *rules);
