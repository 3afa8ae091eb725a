#include "source/file/mesh_json.h"

#include "base/arena.h"
#include "mesh/authz/policy_json.h"
#include "mesh/identity.h"
#include "mesh/route/route.h"
#include "mesh/words.h"
#include "settings/settings.h"

#include <openssl/base64.h>
#include <openssl/sha.h>
#include <strings.h>

#define READ_WORD(node, words) json_read_choice(node, words, ARRAY_LENGTH(words), 0)

struct loader {
    bool ours; /* the dialect */
    struct mesh_change *change;
    struct arena scratch;            /* for the entry at hand */
    json_t *keys[RECORD_KIND_COUNT]; /* those read so far, as sets */
    json_t *listed_endpoints;        /* from services' "endpoints": uid to service key to ports */
};

static const char *text_at(const struct json_node *object, const char *key, const char *fallback)
{
    return json_read_text(json_read_member(object, key), fallback);
}

static const char *required_text(const struct json_node *object, const char *key)
{
    return json_read_text(json_read_required(object, key), "");
}

/* A member that ztunnel requires and for which our dialect has a default. */
static struct json_node defaulted(const struct loader *loader, const struct json_node *object,
                                  const char *key)
{
    return loader->ours ? json_read_member(object, key) : json_read_required(object, key);
}

static const char *our_default(const struct loader *loader, const char *text)
{
    return loader->ours ? text : "";
}

static const char *const *read_texts(struct loader *loader, struct json_node list, size_t *count)
{
    const char **texts = arena_allocate(&loader->scratch, json_read_length(list), sizeof *texts);
    *count = texts ? json_read_length(list) : 0;
    for (size_t i = 0; i < *count; i++)
        texts[i] = json_read_text(json_read_element(&list, i), "");
    return texts;
}

static struct port_map read_ports(struct loader *loader, struct json_node object)
{
    struct port_mapping *mappings =
        arena_allocate(&loader->scratch, json_object_size(object.value), sizeof *mappings);
    size_t count = 0;
    JSON_READ_MEMBERS (member, &object) {
        if (!mappings)
            break;
        if (!port_parse(member.key, &mappings[count].service_port) || !member.value)
            json_read_fail(member, "expected a port number as the key, and its target port");
        mappings[count++].target_port = (uint16_t)json_read_integer(member, 0, UINT16_MAX, 0);
    }
    return (struct port_map){mappings, count};
}

/* Splits "SCOPE/REST". In our dialect a bare IP is on this node's network. */
static const char *read_scoped(struct loader *loader, struct json_node node, const char *form,
                               const char **scope)
{
    const char *text = json_read_text(node, "");
    const char *slash = strchr(text, '/');
    struct ip ip;
    *scope = settings.network;
    if (slash)
        *scope = arena_printf(&loader->scratch, "%.*s", (int)(slash - text), text);
    else if (!loader->ours || !ip_parse(text, &ip))
        json_read_fail(node, "\"%.100s\" is not %s", text, form);
    return slash ? slash + 1 : text;
}

static void fill_gateway(struct loader *loader, struct json_node node, struct gateway *gateway)
{
    JSON_READ_KEYS(node, "destination", "hboneMtlsPort");
    struct json_node destination = json_read_required(&node, "destination");
    gateway->hostname =
        read_scoped(loader, destination, "NETWORK/IP or NAMESPACE/HOSTNAME", &gateway->scope);
    struct ip ip;
    if (ip_parse(gateway->hostname, &ip)) {
        gateway->ip = ip;
        gateway->hostname = "";
    } else if (!*gateway->hostname) {
        json_read_fail(destination, "nothing follows the slash");
    }
    gateway->port = (uint16_t)json_read_integer(defaulted(loader, &node, "hboneMtlsPort"), 0,
                                                UINT16_MAX, PORT_HBONE);
}

static const struct gateway *read_gateway(struct loader *loader, struct json_node node)
{
    struct gateway *gateway =
        node.value ? arena_allocate(&loader->scratch, 1, sizeof *gateway) : NULL;
    if (gateway)
        fill_gateway(loader, node, gateway);
    return gateway;
}

/* A digest of what the record is read from, by which a reload knows that it has not changed. */
static struct record_label label_for(struct loader *loader, const char *key, json_t *entry,
                                     json_t *more)
{
    json_t *both = json_pack("[O O?]", entry, more);
    char *text = json_dumps(both, JSON_COMPACT);
    json_decref(both);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    uint8_t version[SHA256_DIGEST_LENGTH] = "";
    if (text)
        EVP_EncodeBlock(version, SHA256((uint8_t *)text, strlen(text), digest), sizeof digest / 2);
    free(text);
    return (struct record_label){ORIGIN_LOCAL, key,
                                 arena_printf(&loader->scratch, "%s", (char *)version)};
}

/* Ends an entry, whose record is NULL if making it failed with `error`. */
static void keep(struct loader *loader, struct json_node entry, struct record *record,
                 const struct error *error)
{
    if (!record) {
        json_read_fail(entry, "%s", error->text);
    } else {
        json_t *keys = loader->keys[record->kind];
        if (loader->ours && json_object_get(keys, record->key))
            json_read_fail(entry, "\"%s\" is defined twice", record->key);
        loader->scratch.failed |= json_object_set_new(keys, record->key, json_true()) != 0;
        loader->scratch.failed |= !mesh_change_add(loader->change, record);
    }
    if (loader->scratch.failed)
        json_read_fail(entry, "out of memory");
    arena_free(&loader->scratch);
}

static void read_policy(struct loader *loader, struct json_node entry)
{
    JSON_READ_KEYS(entry, "name", "namespace", "scope", "action", "dryRun", "rules");
    struct policy_draft draft = {.name = required_text(&entry, "name")};
    draft.namespace = required_text(&entry, "namespace");
    draft.scope = READ_WORD(json_read_required(&entry, "scope"), policy_scope_words);
    draft.deny = READ_WORD(json_read_required(&entry, "action"), action_words);
    draft.dry_run = json_read_boolean(defaulted(loader, &entry, "dryRun"), false);
    policy_json_read(json_read_required(&entry, "rules"), &draft);
    const char *key = arena_printf(&loader->scratch, "%s/%s", draft.namespace, draft.name);
    struct error error;
    keep(loader, entry, policy_new(label_for(loader, key, entry.value, NULL), &draft, &error),
         &error);
}

static void read_addresses(struct loader *loader, const struct json_node *entry,
                           struct service *draft)
{
    struct json_node vips = defaulted(loader, entry, "vips");
    struct json_node ranges = json_read_member(entry, "cidrVips");
    struct service_address *next = arena_allocate(
        &loader->scratch, json_read_length(vips) + json_read_length(ranges), sizeof *next);
    if (!next)
        return;
    draft->addresses = next;
    JSON_READ_ELEMENTS (vip, &vips) {
        const char *text = read_scoped(loader, vip, "NETWORK/IP", &next->network);
        struct ip ip;
        if (!ip_parse(text, &ip))
            json_read_fail(vip, "\"%.100s\" is not an IP address; ranges go in cidrVips", text);
        next++->range = cidr_of_host(&ip);
    }
    JSON_READ_ELEMENTS (range, &ranges) {
        JSON_READ_KEYS(range, "network", "cidr");
        next->network = json_read_text(defaulted(loader, &range, "network"), settings.network);
        next++->range = json_read_cidr(json_read_required(&range, "cidr"));
    }
    draft->address_count = (size_t)(next - draft->addresses);
}

static struct balancing read_balancing(const struct loader *loader, struct json_node node)
{
    JSON_READ_KEYS(node, "routingPreferences", "mode", "healthPolicy");
    struct balancing balancing = {.present = node.value != NULL};
    balancing.mode = (uint8_t)READ_WORD(defaulted(loader, &node, "mode"), balance_mode_words);
    balancing.allow_unhealthy =
        READ_WORD(defaulted(loader, &node, "healthPolicy"), health_policy_words);
    struct json_node scopes = defaulted(loader, &node, "routingPreferences");
    if (json_read_length(scopes) > BALANCE_MOST_SCOPES)
        json_read_fail(scopes, "more than %d preferences", BALANCE_MOST_SCOPES);
    JSON_READ_ELEMENTS (scope, &scopes)
        balancing.scopes[balancing.scope_count++] = (uint8_t)READ_WORD(scope, balance_scope_words);
    return balancing;
}

static void read_weighted_waypoints(struct loader *loader, struct json_node list,
                                    struct service *draft)
{
    struct gateway *waypoints =
        arena_allocate(&loader->scratch, json_read_length(list), sizeof *waypoints);
    if (!waypoints)
        return;
    draft->weighted_waypoints = waypoints;
    JSON_READ_ELEMENTS (element, &list) {
        JSON_READ_KEYS(element, "destination", "weight");
        struct gateway *waypoint = &waypoints[draft->weighted_waypoint_count++];
        fill_gateway(loader, json_read_required(&element, "destination"), waypoint);
        waypoint->weight =
            (uint32_t)json_read_integer(json_read_required(&element, "weight"), 0, UINT32_MAX, 0);
    }
}

/* A service may name its endpoints itself. They become memberships when the workloads are read. */
static void note_endpoints(struct loader *loader, struct json_node endpoints, const char *key,
                           bool allow_unhealthy)
{
    JSON_READ_MEMBERS (endpoint, &endpoints) {
        JSON_READ_KEYS(endpoint, "workloadUid", "port", "status");
        const char *uid = json_read_text(defaulted(loader, &endpoint, "workloadUid"), endpoint.key);
        struct json_node ports = defaulted(loader, &endpoint, "port");
        read_ports(loader, ports);
        if (READ_WORD(defaulted(loader, &endpoint, "status"), status_words) && !allow_unhealthy)
            continue;
        if (!json_object_get(loader->listed_endpoints, uid))
            json_object_set_new(loader->listed_endpoints, uid, json_object());
        json_t *services = json_object_get(loader->listed_endpoints, uid);
        json_t *value = ports.value ? ports.value : json_null();
        loader->scratch.failed |= json_object_set(services, key, value) != 0;
    }
}

static void read_service(struct loader *loader, struct json_node entry)
{
    JSON_READ_KEYS(entry, "name", "namespace", "hostname", "vips", "cidrVips", "ports",
                   "subjectAltNames", "waypoint", "weightedWaypoints", "ipFamilies", "canonical",
                   "visibility", "endpoints", "loadBalancer");
    struct service draft = {.name = required_text(&entry, "name")};
    draft.namespace = required_text(&entry, "namespace");
    draft.hostname = required_text(&entry, "hostname");
    read_addresses(loader, &entry, &draft);
    draft.ports = read_ports(loader, json_read_required(&entry, "ports"));
    draft.alternative_names = read_texts(loader, json_read_member(&entry, "subjectAltNames"),
                                         &draft.alternative_name_count);
    draft.waypoint = read_gateway(loader, json_read_member(&entry, "waypoint"));
    read_weighted_waypoints(loader, json_read_member(&entry, "weightedWaypoints"), &draft);
    draft.families = READ_WORD(json_read_member(&entry, "ipFamilies"), family_words);
    draft.canonical = json_read_boolean(json_read_member(&entry, "canonical"), false);
    draft.namespace_only = READ_WORD(json_read_member(&entry, "visibility"), visibility_words);
    draft.balancing = read_balancing(loader, json_read_member(&entry, "loadBalancer"));
    const char *key = arena_printf(&loader->scratch, "%s/%s", draft.namespace, draft.hostname);
    note_endpoints(loader, json_read_member(&entry, "endpoints"), key,
                   draft.balancing.allow_unhealthy);
    struct error error;
    keep(loader, entry, service_new(label_for(loader, key, entry.value, NULL), &draft, &error),
         &error);
}

/* `more` has the same form as `own`, and yields to it. */
static void read_memberships(struct loader *loader, struct json_node own, json_t *more,
                             struct workload_traits *traits)
{
    struct membership *memberships =
        arena_allocate(&loader->scratch, json_object_size(own.value) + json_object_size(more),
                       sizeof *memberships);
    if (!memberships)
        return;
    size_t count = 0;
    JSON_READ_MEMBERS (member, &own) {
        if (!strchr(member.key, '/'))
            json_read_fail(member, "a service's key is NAMESPACE/HOSTNAME");
        memberships[count++] = (struct membership){member.key, read_ports(loader, member)};
    }
    struct json_node listed = {.reader = own.reader, .value = more};
    JSON_READ_MEMBERS (member, &listed) {
        if (!json_object_get(own.value, member.key))
            memberships[count++] = (struct membership){member.key, read_ports(loader, member)};
    }
    memberships_sort(memberships, count);
    traits->memberships = memberships;
    traits->membership_count = count;
}

static void read_traits(struct loader *loader, const struct json_node *entry,
                        struct workload_traits *traits)
{
    traits->trust_domain =
        text_at(entry, "trustDomain", our_default(loader, settings.trust_domain));
    traits->service_account = text_at(entry, "serviceAccount", our_default(loader, "default"));
    traits->hostname = text_at(entry, "hostname", "");
    traits->waypoint = read_gateway(loader, json_read_member(entry, "waypoint"));
    traits->network_gateway = read_gateway(loader, json_read_member(entry, "networkGateway"));
    traits->native_tunnel = json_read_boolean(json_read_member(entry, "nativeTunnel"), false);
    traits->host_network = READ_WORD(json_read_member(entry, "networkMode"), network_mode_words);
    struct json_node tunnel = json_read_member(entry, "applicationTunnel");
    JSON_READ_KEYS(tunnel, "protocol", "port");
    traits->application_tunnel =
        READ_WORD(json_read_required(&tunnel, "protocol"), application_tunnel_words);
    traits->application_port =
        (uint16_t)json_read_integer(json_read_member(&tunnel, "port"), 0, UINT16_MAX, 0);
}

/* ztunnel takes any text here. */
static enum workload_type read_workload_type(const struct loader *loader, struct json_node node)
{
    const char *text = json_read_text(node, "");
    for (size_t type = 0; type < ARRAY_LENGTH(workload_type_words); type++)
        if (strcasecmp(text, workload_type_words[type]) == 0)
            return type;
    return loader->ours ? READ_WORD(node, workload_type_words) : WORKLOAD_DEPLOYMENT;
}

static void read_labels(struct loader *loader, const struct json_node *entry,
                        struct workload_draft *draft)
{
    struct workload_labels *labels = &draft->labels;
    labels->name = text_at(entry, "name", "");
    labels->namespace = required_text(entry, "namespace");
    labels->identity = json_read_text(json_read_member(entry, "identity"), NULL);
    labels->workload_name = text_at(entry, "workloadName", "");
    labels->canonical_name = text_at(entry, "canonicalName", "");
    labels->canonical_revision = text_at(entry, "canonicalRevision", "");
    labels->cluster = text_at(entry, "clusterId", our_default(loader, settings.cluster_id));
    labels->type = read_workload_type(loader, json_read_member(entry, "workloadType"));
    struct json_node locality = json_read_member(entry, "locality");
    JSON_READ_KEYS(locality, "region", "zone", "subzone");
    labels->region = json_read_text(defaulted(loader, &locality, "region"), "");
    labels->zone = json_read_text(defaulted(loader, &locality, "zone"), "");
    draft->subzone = json_read_text(defaulted(loader, &locality, "subzone"), "");
}

static void read_ips(struct loader *loader, struct json_node list, struct workload_draft *draft)
{
    struct ip *ips = arena_allocate(&loader->scratch, json_read_length(list), sizeof *ips);
    draft->ips = ips;
    draft->ip_count = ips ? json_read_length(list) : 0;
    for (size_t i = 0; i < draft->ip_count; i++)
        ips[i] = json_read_ip(json_read_element(&list, i));
}

/* Mistakes that ztunnel lets pass, and that would let more in or break every handshake. */
static void check_workload(struct loader *loader, const struct json_node *entry,
                           const struct workload_draft *draft)
{
    struct json_node policies = json_read_member(entry, "authorizationPolicies");
    JSON_READ_ELEMENTS (policy, &policies) {
        const char *key = json_read_text(policy, "");
        if (!json_object_get(loader->keys[RECORD_POLICY], key))
            json_read_fail(policy, "no policy has the NAMESPACE/NAME \"%.100s\"", key);
    }
    const char *identity =
        arena_printf(&loader->scratch, IDENTITY_SCHEME "%s/ns/%s/sa/%s", draft->traits.trust_domain,
                     draft->labels.namespace, draft->traits.service_account);
    struct identity_parts parts;
    if (!identity_parse(identity, strlen(identity), &parts) || !parts.namespace)
        json_read_fail(*entry, "\"%.200s\" is not a valid identity", identity);
}

static void take_stated_identity(struct loader *loader, const struct json_node *entry,
                                 struct workload_draft *draft)
{
    const char *identity = draft->labels.identity;
    struct identity_parts parts;
    if (!identity_parse(identity, strlen(identity), &parts)) {
        json_read_fail(json_read_member(entry, "identity"),
                       "\"%.200s\" is not spiffe://TRUST_DOMAIN/PATH, with parts of letters, "
                       "digits, '.', '-' and '_'",
                       identity);
        return;
    }
    draft->traits.trust_domain =
        arena_printf(&loader->scratch, "%s", trust_domain_of(identity).text);
    struct json_node stated = json_read_member(entry, "trustDomain");
    if (stated.value && strcmp(json_read_text(stated, ""), draft->traits.trust_domain) != 0)
        json_read_fail(stated, "the identity is in %s", draft->traits.trust_domain);
}

static void read_workload(struct loader *loader, struct json_node entry)
{
    JSON_READ_KEYS(entry, "uid", "name", "namespace", "workloadIps", "services", "serviceAccount",
                   "trustDomain", "clusterId", "network", "node", "hostname", "workloadName",
                   "workloadType", "canonicalName", "canonicalRevision", "protocol", "networkMode",
                   "status", "nativeTunnel", "capacity", "authorizationPolicies", "waypoint",
                   "networkGateway", "applicationTunnel", "locality", "identity",
                   loader->ours ? "labels" : NULL, loader->ours ? "lockedOut" : NULL);
    struct workload_draft draft = {.node = text_at(&entry, "node", "")};
    read_labels(loader, &entry, &draft);
    read_traits(loader, &entry, &draft.traits);
    read_ips(loader, defaulted(loader, &entry, "workloadIps"), &draft);
    draft.network = text_at(&entry, "network", our_default(loader, settings.network));
    /* ztunnel's YAML must keep its meaning, in which TCP is the default. */
    draft.hbone = json_read_choice(json_read_member(&entry, "protocol"), protocol_words,
                                   ARRAY_LENGTH(protocol_words), loader->ours);
    draft.is_locked_out = json_read_boolean(json_read_member(&entry, "lockedOut"), false);
    draft.unhealthy =
        READ_WORD(json_read_member(&entry, "status"), status_words) || draft.is_locked_out;
    draft.capacity =
        (uint32_t)json_read_integer(json_read_member(&entry, "capacity"), 0, UINT32_MAX, 1);
    draft.policies =
        read_texts(loader, json_read_member(&entry, "authorizationPolicies"), &draft.policy_count);

    const char *uid = text_at(&entry, "uid", "");
    if (loader->ours && !*uid)
        uid = arena_printf(&loader->scratch, "%s//Pod/%s/%s", draft.labels.cluster,
                           draft.labels.namespace, required_text(&entry, "name"));
    if (loader->ours)
        check_workload(loader, &entry, &draft);
    if (draft.labels.identity)
        take_stated_identity(loader, &entry, &draft);
    json_t *listed = json_object_get(loader->listed_endpoints, uid);
    read_memberships(loader, defaulted(loader, &entry, "services"), listed, &draft.traits);
    struct error error;
    keep(loader, entry, workload_new(label_for(loader, uid, entry.value, listed), &draft, &error),
         &error);
}

static void read_ranges(struct json_node list, struct mesh_change *change)
{
    size_t count = json_read_length(list);
    if (count == 0)
        return;
    change->ranges = calloc(count, sizeof *change->ranges);
    if (!change->ranges) {
        json_read_fail(list, "out of memory");
        return;
    }
    JSON_READ_ELEMENTS (range, &list) {
        change->ranges[change->range_count] = json_read_cidr(range);
        change->range_count += !list.reader->failed;
    }
}

static void read_each(struct loader *loader, struct json_node list,
                      void (*read_entry)(struct loader *, struct json_node))
{
    JSON_READ_ELEMENTS (entry, &list)
        read_entry(loader, entry);
}

void mesh_json_read(const struct json_node *object, enum mesh_dialect dialect,
                    struct mesh_change *change)
{
    struct loader loader = {
        .ours = dialect == MESH_DIALECT_HBONED,
        .change = change,
        .scratch.is_scratch = true,
        .keys = {json_object(), json_object(), json_object()},
        .listed_endpoints = json_object(),
    };
    bool scalars_were_text = object->reader->scalars_are_text;
    object->reader->scalars_are_text = !loader.ours;
    if (loader.ours) /* first, so that capture has them whatever else is wrong */
        read_ranges(json_read_member(object, "meshRanges"), change);
    /* Workloads come last, as they refer to the others. */
    read_each(&loader, json_read_member(object, "policies"), read_policy);
    read_each(&loader, json_read_member(object, "services"), read_service);
    read_each(&loader, json_read_member(object, "workloads"), read_workload);
    if (loader.ours) {
        struct json_node listed = {.reader = object->reader, .value = loader.listed_endpoints};
        JSON_READ_MEMBERS (endpoint, &listed) {
            if (!json_object_get(loader.keys[RECORD_WORKLOAD], endpoint.key))
                json_read_fail(json_read_member(object, "services"),
                               "an endpoint names \"%.100s\", which is no workload's uid",
                               endpoint.key);
        }
    }
    object->reader->scalars_are_text = scalars_were_text;
    for (size_t kind = 0; kind < RECORD_KIND_COUNT; kind++)
        json_decref(loader.keys[kind]);
    json_decref(loader.listed_endpoints);
}
