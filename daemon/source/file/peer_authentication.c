#include "source/file/peer_authentication.h"

#include "json/json_text.h"

#define STRICT_NAME "istio_converted_static_strict"
#define CONVERTED_PREFIX "converted_peer_authentication_"

static enum mtls_mode read_mode(struct json_node mtls)
{
    static const char *const words[] = {"UNSET", "DISABLE", "PERMISSIVE", "STRICT"};
    JSON_READ_KEYS(mtls, "mode");
    return json_read_choice(json_read_member(&mtls, "mode"), words, ARRAY_LENGTH(words),
                            MTLS_UNSET);
}

static uint16_t read_port(struct json_node member)
{
    uint16_t port = 0;
    if (!port_parse(member.key, &port) || port == 0)
        json_read_fail(member, "expected a port number as the key");
    return port;
}

void peer_authentication_read(struct peer_authentication *authentication)
{
    const struct istio_object *object = &authentication->object;
    JSON_READ_KEYS(object->spec, "selector", "mtls", "portLevelMtls");
    struct json_node mtls = json_read_member(&object->spec, "mtls");
    authentication->mode = read_mode(mtls);
    authentication->created =
        json_read_text(json_read_member(&object->metadata, "creationTimestamp"), "");
    if (authentication->mode == MTLS_DISABLE)
        json_read_note(mtls, "as under Istio, DISABLE counts as PERMISSIVE: tunnels stay in use");

    struct json_node ports = istio_read_filled(&object->spec, "portLevelMtls");
    if (ports.value && !object->selector)
        json_read_fail(ports, "modes for ports need a selector");
    JSON_READ_MEMBERS (member, &ports) {
        read_port(member);
        read_mode(member);
    }
}

/* As in a cluster, the oldest wins. Without dates, that is the first. */
static void contend(struct peer_authentication **winner, struct peer_authentication *other)
{
    if (!*winner || (*other->created && strcmp(other->created, (*winner)->created) < 0))
        *winner = other;
}

static json_t *match_plaintext(void)
{
    return json_pack("{s[{s[]}]}", "notPrincipals", "Presence");
}

static bool has_port_with(const struct peer_authentication *own, enum mtls_mode mode)
{
    struct json_node ports = json_read_member(&own->object.spec, "portLevelMtls");
    JSON_READ_MEMBERS (member, &ports)
        if (read_mode(member) == mode)
            return true;
    return false;
}

/* Where STRICT is only inherited, istiod does not take a DISABLE alone for an exception. */
static bool has_exceptions(const struct peer_authentication *own, bool is_strict)
{
    if (!is_strict)
        return has_port_with(own, MTLS_STRICT);
    return has_port_with(own, MTLS_PERMISSIVE) ||
           (own->mode == MTLS_STRICT && has_port_with(own, MTLS_DISABLE));
}

/* One rule for plaintext to any port but the lenient ones, or else one for each strict port. */
static json_t *rules_with_exceptions(const struct peer_authentication *own, bool is_strict)
{
    json_t *list = is_strict ? json_pack("[[o]]", match_plaintext()) : json_array();
    struct json_node ports = json_read_member(&own->object.spec, "portLevelMtls");
    JSON_READ_MEMBERS (member, &ports) {
        enum mtls_mode mode = read_mode(member);
        if (mode == MTLS_UNSET || (mode == MTLS_STRICT) == is_strict)
            continue;
        json_t *match = is_strict ? json_object() : match_plaintext();
        json_put(&match, is_strict ? "notDestinationPorts" : "destinationPorts",
                 json_pack("[i]", read_port(member)));
        json_append(&list, json_pack(is_strict ? "[o]" : "[[o]]", match));
    }
    return is_strict ? json_pack("[o]", list) : list;
}

static void list_exceptions(struct peer_authentication *own, bool is_strict, json_t **keys)
{
    struct error name;
    error_set(&name, CONVERTED_PREFIX "%s", own->object.name);
    if (!own->is_translated)
        istio_object_add_policy(&own->object, name.text, "WorkloadSelector", true, false,
                                rules_with_exceptions(own, is_strict));
    json_append(keys, json_sprintf("%s/%s", own->object.namespace, name.text));
}

static void list_strict(struct peer_authentications *all, const struct peer_authentication *cause,
                        json_t **keys)
{
    struct istio_object in_root = cause->object;
    in_root.namespace = all->root_namespace;
    if (!all->has_strict_policy)
        istio_object_add_policy(&in_root, STRICT_NAME, "WorkloadSelector", true, false,
                                json_pack("[[[o]]]", match_plaintext()));
    all->has_strict_policy = true;
    json_append(keys, json_sprintf("%s/" STRICT_NAME, all->root_namespace));
}

void peer_authentications_apply(struct peer_authentications *all, const char *namespace,
                                const json_t *labels, json_t **keys)
{
    enum {
        MESH,
        NAMESPACE,
        WORKLOAD,
        LEVEL_COUNT
    };
    struct peer_authentication *levels[LEVEL_COUNT] = {0};
    for (struct peer_authentication *each = all->list; each < all->list + all->count; each++) {
        const struct istio_object *object = &each->object;
        if (object->is_in_root && !object->selector)
            contend(&levels[MESH], each);
        else if (!object->is_in_root && strcmp(object->namespace, namespace) == 0 &&
                 istio_object_selects(object, labels))
            contend(&levels[object->selector ? WORKLOAD : NAMESPACE], each);
    }
    const struct peer_authentication *decider = NULL;
    for (size_t level = 0; level < LEVEL_COUNT; level++) {
        if (!levels[level])
            continue;
        levels[level]->is_used = true;
        decider = levels[level]->mode == MTLS_UNSET ? decider : levels[level];
    }
    bool is_strict = decider && decider->mode == MTLS_STRICT;
    struct peer_authentication *own = levels[WORKLOAD];
    if (own && has_exceptions(own, is_strict)) {
        list_exceptions(own, is_strict, keys);
    } else if (is_strict) {
        list_strict(all, decider, keys);
        if (own && !own->is_translated && has_port_with(own, MTLS_DISABLE))
            json_read_note(own->object.spec, "as under Istio, a port that is DISABLE stays STRICT "
                                             "where that is inherited; make it PERMISSIVE");
    }
    if (own)
        own->is_translated = true;
}
