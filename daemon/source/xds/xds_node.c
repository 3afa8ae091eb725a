#include "source/xds/xds_node.h"

#include "base/arena.h"
#include "base/buffer.h"
#include "settings/settings.h"

/* The messages point into the JSON, and are never freed: a failure here stops the start-up. */

static bool convert(json_t *json, Xds__Value *out);

static struct arena arena = {.is_scratch = true};

static bool convert_into(json_t *json, Xds__Value **out)
{
    return (*out = arena_message(&arena, &xds__value__descriptor)) && convert(json, *out);
}

static bool convert_object(json_t *json, Xds__Object **out)
{
    Xds__Object *object = *out = arena_message(&arena, &xds__object__descriptor);
    if (!object ||
        !(object->members = arena_allocate(&arena, json_object_size(json), sizeof(Xds__Member *))))
        return false;
    const char *key;
    json_t *value;
    json_object_foreach (json, key, value) {
        Xds__Member *member = arena_message(&arena, &xds__member__descriptor);
        object->members[object->n_members++] = member;
        if (!member || !convert_into(value, &member->value))
            return false;
        member->key = (char *)key;
    }
    return true;
}

static bool convert_list(json_t *json, Xds__List **out)
{
    Xds__List *list = *out = arena_message(&arena, &xds__list__descriptor);
    if (!list ||
        !(list->values = arena_allocate(&arena, json_array_size(json), sizeof(Xds__Value *))))
        return false;
    for (; list->n_values < json_array_size(json); list->n_values++)
        if (!convert_into(json_array_get(json, list->n_values), &list->values[list->n_values]))
            return false;
    return true;
}

static bool convert(json_t *json, Xds__Value *out)
{
    switch (json_typeof(json)) {
    case JSON_OBJECT:
        out->kind_case = XDS__VALUE__KIND_OBJECT;
        return convert_object(json, &out->object);
    case JSON_ARRAY:
        out->kind_case = XDS__VALUE__KIND_LIST;
        return convert_list(json, &out->list);
    case JSON_STRING:
        out->kind_case = XDS__VALUE__KIND_TEXT;
        out->text = (char *)json_string_value(json);
        break;
    case JSON_INTEGER:
    case JSON_REAL:
        out->kind_case = XDS__VALUE__KIND_NUMBER;
        out->number = json_number_value(json);
        break;
    case JSON_TRUE:
    case JSON_FALSE:
        out->kind_case = XDS__VALUE__KIND_TRUTH;
        out->truth = json_is_true(json);
        break;
    case JSON_NULL:
        out->kind_case = XDS__VALUE__KIND_NULL;
        break;
    }
    return true;
}

Xds__Node *xds_node(void)
{
    static Xds__Node node = XDS__NODE__INIT;
    static struct buffer id;
    static json_t *metadata;
    if (id.length > 0)
        return &node;
    /* istiod wants an address, and knows only certain kinds of node. */
    const char *ip = settings.instance_ip[0] ? settings.instance_ip : "1.1.1.1";
    metadata =
        json_pack("{s:s, s:s, s:s, s:s}", "NAME", settings.pod_name, "NAMESPACE",
                  settings.pod_namespace, "INSTANCE_IPS", ip, "NODE_NAME", settings.node_name);
    if (!metadata ||
        (settings.node_metadata && json_object_update(metadata, settings.node_metadata) != 0) ||
        !convert_object(metadata, &node.metadata) ||
        !buffer_printf(&id, "ztunnel~%s~%s.%s~%s.svc.cluster.local", ip, settings.pod_name,
                       settings.pod_namespace, settings.pod_namespace))
        return NULL;
    node.id = (char *)id.data;
    return &node;
}
