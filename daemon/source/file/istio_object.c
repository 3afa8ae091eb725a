#include "source/file/istio_object.h"

#include "mesh/words.h"
#include "json/json_text.h"

const char *istio_root_namespace(const struct json_node *root)
{
    return json_read_text(json_read_member(root, "rootNamespace"), ISTIO_ROOT_NAMESPACE);
}

json_t *istio_labels_read(struct json_node labels)
{
    json_t *copy = labels.value ? json_object() : NULL;
    JSON_READ_MEMBERS (label, &labels) {
        if (!label.value)
            json_read_fail(label, "a label needs a value, if only \"\"");
        json_put(&copy, label.key, json_string(json_read_text(label, "")));
    }
    if (labels.value && !copy)
        json_read_fail(labels, "out of memory");
    return copy;
}

struct json_node istio_read_filled(const struct json_node *object, const char *key)
{
    struct json_node member = json_read_member(object, key);
    const json_t *written = json_object_get(object->value, key);
    if (json_is_null(written) || (json_is_array(written) && json_array_size(written) == 0) ||
        (json_is_object(written) && json_object_size(written) == 0))
        json_read_fail(member,
                       "it is empty, which could mean none or any. Fill it in, or take it out");
    return member;
}

/* The rule of Kubernetes. It keeps a name from passing for one that is made here. */
static const char *check_name(struct json_node node, const char *fallback)
{
    const char *name = json_read_text(node, fallback);
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-.");
    if (node.value && (length == 0 || length > 253 || name[length]))
        json_read_fail(node, "\"%.100s\" is not a name of small letters, digits, '-' and '.'",
                       name);
    return name;
}

void istio_object_read(struct config_tree *tree, const struct json_node *root, json_t *value,
                       struct istio_object *out)
{
    *out = (struct istio_object){tree, .node = {root->reader, .value = value}};
    JSON_READ_KEYS(out->node, "apiVersion", "kind", "metadata", "spec", "status");
    out->metadata = json_read_required(&out->node, "metadata");
    JSON_READ_KEYS(out->metadata, "name", "namespace", "labels", "annotations", "creationTimestamp",
                   "generation", "resourceVersion", "uid", "managedFields", "ownerReferences",
                   "finalizers", "generateName", "selfLink", "deletionTimestamp",
                   "deletionGracePeriodSeconds");
    out->name = check_name(json_read_required(&out->metadata, "name"), "");
    out->namespace =
        check_name(json_read_member(&out->metadata, "namespace"), config_tree_namespace(root));
    out->is_in_root = strcmp(out->namespace, istio_root_namespace(root)) == 0;

    out->spec = json_read_member(&out->node, "spec");
    struct json_node selector = istio_read_filled(&out->spec, "selector");
    JSON_READ_KEYS(selector, "matchLabels");
    struct json_node labels = istio_read_filled(&selector, "matchLabels");
    JSON_READ_MEMBERS (label, &labels)
        if (strchr(label.key, '*') || strchr(json_read_text(label, ""), '*'))
            json_read_fail(label, "a selector takes no wildcard");
    out->selector = istio_labels_read(labels);
}

bool istio_object_selects(const struct istio_object *object, const json_t *labels)
{
    const char *key;
    const json_t *value;
    json_object_foreach (object->selector, key, value) {
        if (!json_equal(value, json_object_get(labels, key)))
            return false;
    }
    return true;
}

void istio_object_add_policy(const struct istio_object *object, const char *name, const char *scope,
                             bool deny, bool dry_run, json_t *rules)
{
    json_t *policy =
        json_pack("{ss ss ss ss sb so}", "name", name, "namespace", object->namespace, "scope",
                  scope, "action", action_words[deny], "dryRun", dry_run, "rules", rules);
    config_tree_append(object->tree, "policies", policy, object->node);
}
