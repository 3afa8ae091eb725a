#include "source/file/authorization_policy.h"

#include "mesh/words.h"
#include "json/json_text.h"

enum action {
    ACTION_ALLOW,
    ACTION_DENY,
    ACTION_AUDIT,
    ACTION_CUSTOM,
};

/* A field of a source or an operation, or a key of a condition. */
struct attribute {
    const char *names[2];    /* plain, and negated */
    enum policy_field field; /* FIELD_UNKNOWN if it takes HTTP to see */
};

static const struct attribute source_attributes[] = {
    {{"principals", "notPrincipals"}, FIELD_PRINCIPAL},
    {{"namespaces", "notNamespaces"}, FIELD_NAMESPACE},
    {{"serviceAccounts", "notServiceAccounts"}, FIELD_SERVICE_ACCOUNT},
    {{"ipBlocks", "notIpBlocks"}, FIELD_SOURCE_IP},
    {{"remoteIpBlocks", "notRemoteIpBlocks"}, FIELD_UNKNOWN},
    {{"requestPrincipals", "notRequestPrincipals"}, FIELD_UNKNOWN},
    {{NULL}, 0},
};

static const struct attribute operation_attributes[] = {
    {{"ports", "notPorts"}, FIELD_DESTINATION_PORT},
    {{"hosts", "notHosts"}, FIELD_UNKNOWN},
    {{"methods", "notMethods"}, FIELD_UNKNOWN},
    {{"paths", "notPaths"}, FIELD_UNKNOWN},
    {{NULL}, 0},
};

/* By enum policy_field. */
static const char *const condition_keys[] = {
    [FIELD_NAMESPACE] = "source.namespace",
    [FIELD_PRINCIPAL] = "source.principal",
    [FIELD_SOURCE_IP] = "source.ip",
    [FIELD_DESTINATION_IP] = "destination.ip",
    [FIELD_DESTINATION_PORT] = "destination.port",
};
/* How the others begin. The last two could be judged here, but istiod leaves them to a waypoint. */
static const char *const waypoint_keys[] = {
    "request.headers[", "request.auth.",         "remote.ip",          "connection.sni",
    "experimental.",    "source.serviceAccount", "source.trustDomain",
};

struct translator {
    const struct istio_object *object;
    const char *unseen; /* the first attribute of the rule at hand that only a waypoint can judge */
};

static json_t *translate_text(struct json_node node, const char *text)
{
    size_t length = strlen(text);
    const char *star = strchr(text, '*');
    if (star && (star != strrchr(text, '*') || (star != text && star[1])))
        json_read_fail(node, "\"%.200s\" can match no peer: '*' stands only for a start or an end",
                       text);
    if (!star)
        return json_pack("{ss}", "Exact", text);
    if (length == 1)
        return json_pack("{s[]}", "Presence");
    return json_pack("{ss%}", star == text ? "Suffix" : "Prefix", text + (star == text),
                     length - 1);
}

static json_t *translate_entry(const struct translator *translator, struct json_node node,
                               enum policy_field field)
{
    const char *text = json_read_text(node, "");
    const char *slash = strchr(text, '/');
    uint16_t port = 0;
    if (!*text)
        json_read_fail(node, "must not be empty");
    switch (field) {
    case FIELD_SOURCE_IP:
    case FIELD_DESTINATION_IP:
        return json_string(text);
    case FIELD_DESTINATION_PORT:
        if (!port_parse(text, &port))
            json_read_fail(node, "\"%.100s\" is not a port; give each by its number", text);
        return json_integer(port);
    case FIELD_SERVICE_ACCOUNT:
        if (!slash)
            return json_pack("{ss ss}", "namespace", translator->object->namespace,
                             "serviceAccount", text);
        return json_pack("{ss% ss}", "namespace", text, (size_t)(slash - text), "serviceAccount",
                         slash + 1);
    case FIELD_NAMESPACE:
    case FIELD_PRINCIPAL:
    case FIELD_UNKNOWN:
        break;
    }
    return translate_text(node, text);
}

static json_t *derive(const struct translator *translator, json_t *made, struct json_node from)
{
    return json_files_derive(&translator->object->tree->files, made, from.value);
}

/* Adds the list `name` of `holder` to the match, as the field or its negated twin. */
static void add_field(struct translator *translator, json_t **match, const struct json_node *holder,
                      const char *name, enum policy_field field, bool negated)
{
    struct json_node list = (negated ? json_read_member : istio_read_filled)(holder, name);
    if (json_read_length(list) == 0 || field == FIELD_UNKNOWN)
        return;
    json_t *entries = json_array();
    JSON_READ_ELEMENTS (entry, &list)
        json_append(&entries, derive(translator, translate_entry(translator, entry, field), entry));
    json_put(match, field_words[2 * field + negated], entries);
}

static json_t *translate_match(struct translator *translator, struct json_node node,
                               const struct attribute *attributes)
{
    /* An ALLOW that had it would let in every domain. */
    if (json_object_get(node.value, "trustDomains") ||
        json_object_get(node.value, "notTrustDomains"))
        json_read_fail(node, "istiod leaves trustDomains out for a proxy that sees only TCP. Write "
                             "principals: [\"DOMAIN/*\"]");
    const char *keys[2 * ARRAY_LENGTH(source_attributes)];
    size_t count = 0;
    for (const struct attribute *attribute = attributes; attribute->names[0]; attribute++)
        for (int negated = 0; negated <= 1; negated++)
            keys[count++] = attribute->names[negated];
    json_read_keys(node, keys, count);

    json_t *match = json_object();
    bool has_any = false;
    for (size_t i = 0; i < count; i++) {
        enum policy_field field = attributes[i / 2].field;
        add_field(translator, &match, &node, keys[i], field, i % 2);
        bool is_given = json_read_length(json_read_member(&node, keys[i])) > 0;
        has_any |= is_given;
        if (is_given && field == FIELD_UNKNOWN && !translator->unseen)
            translator->unseen = keys[i];
    }
    if (!has_any)
        json_read_fail(node, "must not be empty");
    return match;
}

/* "from" is a list of {"source": ...}, and "to" one of {"operation": ...}. */
static void add_clause(struct translator *translator, json_t **clauses, struct json_node list,
                       const char *key, const struct attribute *attributes)
{
    if (!list.value)
        return;
    json_t *matches = json_array();
    JSON_READ_ELEMENTS (element, &list) {
        JSON_READ_KEYS(element, key);
        json_append(&matches,
                    translate_match(translator, json_read_required(&element, key), attributes));
    }
    json_append(clauses, matches);
}

static json_t *translate_condition(struct translator *translator, struct json_node condition)
{
    JSON_READ_KEYS(condition, "key", "values", "notValues");
    struct json_node key = json_read_required(&condition, "key");
    const char *text = json_read_text(key, "");
    bool is_unseen = false;
    for (size_t i = 0; i < ARRAY_LENGTH(waypoint_keys); i++)
        is_unseen |= strncmp(text, waypoint_keys[i], strlen(waypoint_keys[i])) == 0;
    if (is_unseen && !translator->unseen)
        translator->unseen = text;
    enum policy_field field =
        is_unseen ? FIELD_UNKNOWN
                  : json_read_choice(key, condition_keys, ARRAY_LENGTH(condition_keys), 0);

    if (json_read_length(json_read_member(&condition, "values")) +
            json_read_length(json_read_member(&condition, "notValues")) ==
        0)
        json_read_fail(condition, "it needs \"values\" or \"notValues\"");
    json_t *match = json_object();
    add_field(translator, &match, &condition, "values", field, false);
    add_field(translator, &match, &condition, "notValues", field, true);
    return json_pack("[o]", match);
}

/* A match with no field fits nothing, and so does a rule with a clause of only those. */
static bool can_match(const json_t *clauses)
{
    for (size_t i = 0; i < json_array_size(clauses); i++) {
        const json_t *clause = json_array_get(clauses, i);
        size_t fields = 0;
        for (size_t j = 0; j < json_array_size(clause); j++)
            fields += json_object_size(json_array_get(clause, j));
        if (fields == 0)
            return false;
    }
    return true;
}

static void add_rule(struct translator *translator, json_t **rules, struct json_node rule,
                     bool deny)
{
    JSON_READ_KEYS(rule, "from", "to", "when");
    translator->unseen = NULL;
    json_t *clauses = json_array();
    add_clause(translator, &clauses, istio_read_filled(&rule, "to"), "operation",
               operation_attributes);
    add_clause(translator, &clauses, istio_read_filled(&rule, "from"), "source", source_attributes);
    struct json_node conditions = istio_read_filled(&rule, "when");
    JSON_READ_ELEMENTS (condition, &conditions)
        json_append(&clauses, translate_condition(translator, condition));

    if (translator->unseen)
        json_read_note(rule, "only a waypoint can judge %.100s. As under Istio, this rule %s",
                       translator->unseen,
                       !deny                ? "allows nothing"
                       : can_match(clauses) ? "denies by its other fields alone"
                                            : "denies nothing");
    if (!translator->unseen || deny)
        json_append(rules, clauses);
    else if (json_array_append_new(translator->object->tree->replaced, clauses) != 0)
        json_read_fail(rule, "out of memory");
}

/* Go's words for a switch. istiod takes any other for false, and so would enforce the policy. */
static bool read_dry_run(const struct istio_object *object)
{
    static const char *const words[] = {"false", "true", "False", "True", "FALSE", "TRUE",
                                        "0",     "1",    "f",     "t",    "F",     "T"};
    struct json_node annotations = json_read_member(&object->metadata, "annotations");
    struct json_node node = json_read_member(&annotations, "istio.io/dry-run");
    return json_read_choice(node, words, ARRAY_LENGTH(words), 0) % 2;
}

bool authorization_policy_translate(const struct istio_object *object)
{
    static const char *const actions[] = {"ALLOW", "DENY", "AUDIT", "CUSTOM"};
    const struct json_node *spec = &object->spec;
    JSON_READ_KEYS(*spec, "selector", "targetRef", "targetRefs", "action", "rules", "provider");
    struct json_node action_node = json_read_member(spec, "action");
    enum action action =
        json_read_choice(action_node, actions, ARRAY_LENGTH(actions), ACTION_ALLOW);
    if (istio_read_filled(spec, "targetRef").value || istio_read_filled(spec, "targetRefs").value) {
        json_read_note(
            *spec, "%s has targetRefs, so it is for a waypoint or gateway, and has no effect here",
            object->name);
        return false;
    }
    if (action >= ACTION_AUDIT) {
        json_read_note(action_node,
                       "only a waypoint can take the action %s. As under Istio, %s has no effect",
                       actions[action], object->name);
        return false;
    }

    bool deny = action == ACTION_DENY;
    struct json_node list = json_read_member(spec, "rules");
    if (deny && json_read_length(list) == 0)
        json_read_fail(*spec,
                       "a DENY with no rules denies nobody; to deny everyone, write rules: [{}]");
    struct translator translator = {.object = object};
    json_t *rules = json_array();
    JSON_READ_ELEMENTS (rule, &list)
        add_rule(&translator, &rules, rule, deny);
    enum policy_scope scope = object->selector     ? POLICY_SELECTOR
                              : object->is_in_root ? POLICY_GLOBAL
                                                   : POLICY_NAMESPACE;
    istio_object_add_policy(object, object->name, policy_scope_words[scope], deny,
                            read_dry_run(object), rules);
    return true;
}
