#include "source/file/policy_objects.h"

#include "source/file/authorization_policy.h"
#include "source/file/peer_authentication.h"
#include "json/json_text.h"

#define SECURITY_GROUP "security.istio.io/"

struct authorization {
    struct istio_object object;
    bool is_translated;
    bool is_used;
};

struct expander {
    struct config_tree *tree;
    const struct json_node *root;
    enum workload_knowledge knowledge;
    struct authorization *authorizations;
    size_t authorization_count;
    struct peer_authentications authentications;
};

/* Puts a copy in the entry's place, since the documents must stay as they are. NULL after a fault.
 */
static json_t *make_own(struct config_tree *tree, struct json_node entry)
{
    json_t *copy = json_files_derive(&tree->files, json_copy(entry.value), entry.value);
    /* The entry may have been made itself, and then only the list holds it. */
    if (json_array_append(tree->replaced, entry.value) == 0 &&
        json_array_set_new(entry.parent->value, entry.index, copy) == 0)
        return copy;
    json_read_fail(entry, "out of memory");
    return NULL;
}

void policy_objects_label(struct config_tree *tree, const struct json_node *root)
{
    bool scalars_were_text = root->reader->scalars_are_text;
    root->reader->scalars_are_text = true;
    struct json_node workloads = json_read_member(root, "workloads");
    JSON_READ_ELEMENTS (entry, &workloads) {
        struct json_node given = json_read_member(&entry, "labels");
        if (!json_is_object(entry.value) ||
            (!given.value && json_array_size(tree->objects) == 0 && !tree->is_for_tools))
            continue;
        json_t *labels = given.value ? istio_labels_read(given) : json_object();
        const json_t *app = json_object_get(labels, "app");
        struct json_node canonical = json_read_member(&entry, "canonicalName");
        json_t *more = json_object();
        if (app && !canonical.value)
            json_put(&more, "canonicalName", json_copy((json_t *)app));
        const char *account = json_read_text(json_read_member(&entry, "serviceAccount"), "default");
        if (!app)
            json_put(&labels, "app", json_string(json_read_text(canonical, account)));
        json_put(&more, "labels", labels);
        if (json_object_update(make_own(tree, entry), more) != 0)
            json_read_fail(entry, "out of memory");
        json_decref(more);
    }
    root->reader->scalars_are_text = scalars_were_text;
}

/* A folder that also serves a cluster has other objects. But a slip must not hide a policy. */
static void pass_over(const struct expander *expander, struct json_node node, const char *version)
{
    static const char *const kinds[] = {"AuthorizationPolicy", "PeerAuthentication",
                                        "RequestAuthentication"};
    struct json_node kind = json_read_required(&node, "kind");
    if (!*version || strncmp(version, SECURITY_GROUP, strlen(SECURITY_GROUP)) == 0)
        json_read_choice(kind, kinds, ARRAY_LENGTH(kinds), 0);
    if (expander->knowledge != WORKLOADS_SOME)
        json_read_note(kind, "a %.100s has no effect here", json_read_text(kind, ""));
}

static void read_object(struct expander *expander, json_t *value)
{
    static const char *const versions[] = {SECURITY_GROUP "v1", SECURITY_GROUP "v1beta1"};
    struct json_node node = {expander->root->reader, .value = value};
    struct json_node version = json_read_member(&node, "apiVersion");
    const char *kind = json_read_text(json_read_member(&node, "kind"), "");
    bool authorizes = strcmp(kind, "AuthorizationPolicy") == 0;
    if (!authorizes && strcmp(kind, "PeerAuthentication") != 0) {
        pass_over(expander, node, json_read_text(version, ""));
        return;
    }
    json_read_choice(version, versions, ARRAY_LENGTH(versions), 0);
    struct peer_authentications *all = &expander->authentications;
    if (expander->authorization_count + all->count == POLICY_MOST_OBJECTS) {
        json_read_fail(node, "more than the limit of %d objects", POLICY_MOST_OBJECTS);
        return;
    }

    struct istio_object *object;
    if (authorizes) {
        struct authorization *authorization =
            &expander->authorizations[expander->authorization_count++];
        istio_object_read(expander->tree, expander->root, value, object = &authorization->object);
        authorization->is_translated = authorization_policy_translate(object);
    } else {
        struct peer_authentication *authentication = &all->list[all->count++];
        istio_object_read(expander->tree, expander->root, value, object = &authentication->object);
        peer_authentication_read(authentication);
    }
    if (expander->knowledge == WORKLOADS_ISTIOD && (object->selector || !authorizes))
        json_read_fail(node, "istiod's workloads have no labels here, so apply %s to the cluster",
                       object->name);
}

static void attach(struct expander *expander, struct json_node entry)
{
    const char *namespace = json_read_text(json_read_member(&entry, "namespace"), "");
    const json_t *labels = json_object_get(entry.value, "labels");
    struct json_node listed = json_read_member(&entry, "authorizationPolicies");
    json_t *keys = json_read_length(listed) > 0 ? json_copy(listed.value) : json_array();
    size_t count = json_array_size(keys);
    for (size_t i = 0; i < expander->authorization_count; i++) {
        struct authorization *authorization = &expander->authorizations[i];
        const struct istio_object *object = &authorization->object;
        if (!authorization->is_translated ||
            !(object->is_in_root || strcmp(object->namespace, namespace) == 0) ||
            !istio_object_selects(object, labels))
            continue;
        authorization->is_used = true;
        if (object->selector)
            json_append(&keys, json_sprintf("%s/%s", object->namespace, object->name));
    }
    peer_authentications_apply(&expander->authentications, namespace, labels, &keys);
    if (keys && json_array_size(keys) == count)
        json_decref(keys);
    else if (json_object_set_new(make_own(expander->tree, entry), "authorizationPolicies", keys) !=
             0)
        json_read_fail(entry, "out of memory");
}

/* Not a fault, since the same document may be meant for a cluster too. */
static void note_unused(const struct istio_object *object, const char *otherwise)
{
    json_read_note(object->node, "%s/%s applies to nothing here: no workload has its namespace%s%s",
                   object->namespace, object->name, object->selector ? " and labels" : "",
                   otherwise);
}

void policy_objects_expand(struct config_tree *tree, const struct json_node *root,
                           enum workload_knowledge knowledge)
{
    size_t count = json_array_size(tree->objects);
    if (count == 0)
        return;
    size_t room = MIN(count, POLICY_MOST_OBJECTS);
    struct peer_authentication *list = calloc(room, sizeof *list);
    struct expander expander = {
        tree, root, knowledge, calloc(room, sizeof *expander.authorizations),
        .authentications = {list, .root_namespace = istio_root_namespace(root)}};
    bool scalars_were_text = root->reader->scalars_are_text;
    root->reader->scalars_are_text = true;
    if (!list || !expander.authorizations)
        json_read_fail(*root, "out of memory");
    else
        for (size_t i = 0; i < count && !root->reader->failed; i++)
            read_object(&expander, json_array_get(tree->objects, i));
    struct json_node workloads = json_read_member(root, "workloads");
    JSON_READ_ELEMENTS (entry, &workloads)
        attach(&expander, entry);

    for (size_t i = 0; i < expander.authorization_count; i++) {
        const struct authorization *each = &expander.authorizations[i];
        if (knowledge == WORKLOADS_WHOLE && each->is_translated && !each->is_used)
            note_unused(&each->object, "");
        json_decref(each->object.selector);
    }
    for (size_t i = 0; i < expander.authentications.count; i++) {
        if (list[i].object.is_in_root && list[i].object.selector)
            json_read_note(list[i].object.node,
                           "as under Istio, a selector in the root namespace selects nothing");
        else if (knowledge == WORKLOADS_WHOLE && !list[i].is_used)
            note_unused(&list[i].object, ", or an older one takes its place");
        json_decref(list[i].object.selector);
    }
    root->reader->scalars_are_text = scalars_were_text;
    free(list);
    free(expander.authorizations);
}
