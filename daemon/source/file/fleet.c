#include "source/file/fleet.h"

#include "base/arena.h"
#include "mesh/records.h"

#include <sys/utsname.h>

#define PLACE_KEYS "inboundPorts", "exemptPorts", "outboundRanges", "captureDns"
#define SHARED_KEYS                                                                                \
    "namespace", "serviceAccount", "trustDomain", "labels", "state", "certificate", "key",         \
        "locality", "services", PLACE_KEYS

static const char *const state_words[] = {[HOST_ENROLLED] = "enrolled",
                                          [HOST_ENROLLING] = "enrolling",
                                          [HOST_PLAIN] = "plain",
                                          [HOST_LOCKED] = "locked"};

struct expander {
    struct config_tree *tree;
    const struct json_node *root;
    struct json_node defaults;
    const struct settings *options;
    struct fleet *fleet;
    struct buffer ranges; /* of struct cidr: the file's own meshRanges */
    json_t *owners;       /* the hosts so far, by address */
    struct arena arena;
};

/* The host's own value for a key, or the default. */
static struct json_node member_of(const struct expander *expander, const struct json_node *host,
                                  const char *key)
{
    bool is_own = json_object_get(host->value, key) != NULL;
    return json_read_member(is_own ? host : &expander->defaults, key);
}

static enum host_state state_of(const struct expander *expander, const struct json_node *host)
{
    return json_read_choice(member_of(expander, host, "state"), state_words,
                            ARRAY_LENGTH(state_words), HOST_ENROLLED);
}

/* Whether one is the other without its domain. */
static bool is_short_form(const char *one, const char *other)
{
    size_t length = strcspn(one, ".");
    return length == strcspn(other, ".") && strncasecmp(one, other, length) == 0 &&
           (!one[length] || !other[length]);
}

/* By name and not by address: the rules are installed before the network is up. */
static void find_own_entry(struct expander *expander, const struct json_node *hosts)
{
    struct fleet *fleet = expander->fleet;
    struct utsname machine = {0};
    uname(&machine);
    const char *wanted =
        *expander->options->host_name ? expander->options->host_name : machine.nodename;
    if (strcmp(wanted, "-") == 0)
        return;
    const char *found = NULL;
    size_t count = 0;
    JSON_READ_MEMBERS (host, hosts) {
        bool is_exact = strcasecmp(host.key, wanted) == 0;
        if (!is_exact && !is_short_form(host.key, wanted))
            continue;
        found = host.key;
        count = is_exact ? 1 : count + 1;
        if (is_exact)
            break;
    }
    if (count != 1) {
        error_set(
            &fleet->stranger,
            "%s: this machine, \"%.100s\", %s. Name its entry in HBONED_HOST_NAME, or give that "
            "\"-\" if it is none of them",
            expander->tree->files.title, wanted,
            count ? "could be several of the hosts" : "is not among the hosts");
        return;
    }
    struct json_node own = json_read_member(hosts, found);
    fleet->own_name = found;
    fleet->own_state = state_of(expander, &own);
}

static void note_address(struct expander *expander, const struct json_node *host,
                         struct json_node node)
{
    struct fleet *fleet = expander->fleet;
    enum host_state state = state_of(expander, host);
    struct ip ip = json_read_ip(node);
    struct cidr alone = cidr_of_host(&ip);
    const char *owner = json_string_value(json_object_get(expander->owners, ip_text(&ip).text));
    if (owner)
        json_read_fail(node, "the host %.100s has this address too", owner);
    else if (json_object_set_new(expander->owners, ip_text(&ip).text, json_string(host->key)) != 0)
        json_read_fail(node, "out of memory");

    bool takes_plaintext = state == HOST_PLAIN || state == HOST_ENROLLING;
    const struct cidr *ranges = (const struct cidr *)expander->ranges.data;
    for (size_t i = 0; takes_plaintext && i < expander->ranges.length / sizeof *ranges; i++)
        if (cidr_contains(&ranges[i], &ip))
            json_read_fail(node, "the host is %s, but the mesh range %s refuses its plaintext",
                           state_words[state], cidr_text(&ranges[i]).text);

    /* Files reach the hosts at different times, so only two that are both enrolled can be sure that
     * neither still sends plaintext. */
    bool is_strict =
        state == HOST_LOCKED || (state == HOST_ENROLLED && fleet->own_state == HOST_ENROLLED);
    if (is_strict)
        config_tree_append(expander->tree, "meshRanges", json_string(cidr_text(&alone).text), node);
    else
        buffer_append(&fleet->spared, &alone, sizeof alone);
    if (state == HOST_LOCKED)
        buffer_append(&fleet->locked, &alone, sizeof alone);
}

/* A host is an address, a list of them, or an object that has either as its "address". */
static json_t *read_addresses(struct expander *expander, const struct json_node *host)
{
    struct json_node node =
        json_is_object(host->value) ? json_read_required(host, "address") : *host;
    if (!node.value || (json_is_array(node.value) && json_array_size(node.value) == 0))
        json_read_fail(node, "a host needs an address");
    if (!json_is_array(node.value)) {
        note_address(expander, host, node);
        return json_pack("[O?]", node.value);
    }
    JSON_READ_ELEMENTS (address, &node)
        note_address(expander, host, address);
    return json_incref(node.value);
}

/* Gives `into` the host's values for the keys, or the defaults. */
static void copy_members(const struct expander *expander, const struct json_node *host,
                         json_t *into, const char *const *keys)
{
    for (; *keys; keys++) {
        json_t *value = member_of(expander, host, *keys).value;
        if (value && json_object_set(into, *keys, value) != 0)
            json_read_fail(*host, "out of memory");
    }
}

/* The defaults' labels, and the host's own over them. */
static json_t *read_labels(struct expander *expander, const struct json_node *host,
                           const char *account)
{
    json_t *labels = json_pack("{ss}", "app", account);
    struct json_node sources[] = {json_read_member(&expander->defaults, "labels"),
                                  member_of(expander, host, "labels")};
    for (size_t i = 0; i < ARRAY_LENGTH(sources); i++)
        JSON_READ_MEMBERS (label, &sources[i])
            if (json_object_set(labels, label.key, label.value ?: json_null()) != 0)
                json_read_fail(label, "out of memory");
    return labels;
}

static void add_own_workload(struct expander *expander, const struct json_node *host,
                             const json_t *workload, json_t *place)
{
    json_t *local = json_pack("{ss sO sO sO}", "name", host->key, "namespace",
                              json_object_get(workload, "namespace"), "serviceAccount",
                              json_object_get(workload, "serviceAccount"), "host", place);
    if (!member_of(expander, host, "certificate").value &&
        expander->options->issuer == ISSUER_NONE) {
        json_t *files =
            json_pack("{ss ss}", "certificate", arena_printf(&expander->arena, "%s.pem", host->key),
                      "key", arena_printf(&expander->arena, "%s.key", host->key));
        expander->arena.failed |= json_object_update(local, files) != 0;
        json_decref(files);
    }
    copy_members(expander, host, local, (const char *[]){"certificate", "key", NULL});
    if (json_object_get(local, "certificate") &&
        !json_object_get(expander->tree->root, "trustRoots"))
        config_tree_append(expander->tree, "trustRoots", json_string("root.pem"), *host);
    config_tree_append(expander->tree, "localWorkloads", local, *host);
}

static void add_host(struct expander *expander, const struct json_node *host)
{
    if (json_is_object(host->value))
        JSON_READ_KEYS(*host, "address", "identity", SHARED_KEYS);
    enum host_state state = state_of(expander, host);
    const char *namespace = json_read_text(member_of(expander, host, "namespace"),
                                           config_tree_namespace(expander->root));
    const char *account = json_read_text(member_of(expander, host, "serviceAccount"), host->key);
    bool is_own = expander->fleet->own_name && strcmp(host->key, expander->fleet->own_name) == 0;

    json_t *workload = json_pack(
        "{ss ss ss ss ss ss so so sb}", "name", host->key, "workloadName", host->key, "namespace",
        namespace, "serviceAccount", account, "node",
        is_own ? expander->options->node_name : host->key, "protocol",
        state == HOST_PLAIN ? "TCP" : "HBONE", "workloadIps", read_addresses(expander, host),
        "labels", read_labels(expander, host, account), "lockedOut", state == HOST_LOCKED);
    copy_members(expander, host, workload,
                 (const char *[]){"identity", "trustDomain", "locality", "services", NULL});
    json_t *place = json_files_derive(&expander->tree->files, json_object(), host->value);
    copy_members(expander, host, place, (const char *[]){PLACE_KEYS, NULL});
    if (is_own)
        add_own_workload(expander, host, workload, place);
    config_tree_append(expander->tree, "workloads", workload, *host);

    const char *key = arena_printf(&expander->arena, "%s/%s", namespace, host->key);
    if (json_object_set_new(expander->fleet->places, key, place) != 0 || expander->arena.failed)
        json_read_fail(*host, "out of memory");
    arena_free(&expander->arena);
}

void fleet_expand(struct config_tree *tree, const struct json_node *root,
                  const struct settings *options, struct fleet *out)
{
    struct json_node hosts = json_read_member(root, "hosts");
    struct expander expander = {tree,    root, json_read_member(root, "hostDefaults"),
                                options, out,  .arena.is_scratch = true};
    JSON_READ_KEYS(expander.defaults, SHARED_KEYS);
    struct json_node ranges = json_read_member(root, "meshRanges");
    out->written_range_count = json_read_length(ranges);
    if (!hosts.value)
        return;
    if (json_object_size(hosts.value) > FLEET_MOST_HOSTS)
        json_read_fail(hosts, "more than the limit of %d", FLEET_MOST_HOSTS);
    JSON_READ_ELEMENTS (node, &ranges) {
        struct cidr range = json_read_cidr(node);
        buffer_append(&expander.ranges, &range, sizeof range);
    }

    out->places = json_object();
    expander.owners = json_object();
    find_own_entry(&expander, &hosts);
    JSON_READ_MEMBERS (host, &hosts)
        add_host(&expander, &host);
    if (expander.ranges.failed || out->spared.failed || out->locked.failed)
        json_read_fail(hosts, "out of memory");
    json_decref(expander.owners);
    buffer_free(&expander.ranges);
}

struct host_place *fleet_read_place(const struct fleet *fleet, const struct json_node *root,
                                    const char *namespace, const char *name,
                                    const struct settings *options)
{
    struct error key;
    error_set(&key, "%s/%s", namespace, name);
    struct json_node node = {root->reader, .value = json_object_get(fleet->places, key.text)};
    struct host_place *place = node.value ? host_place_read(node, options) : NULL;
    if (place)
        place->is_of_fleet = true;
    return place;
}

void fleet_complete_place(const struct fleet *fleet, struct host_place *place)
{
    place->is_of_fleet = true;
    place->state = fleet->own_state;
    place->spared = (struct cidr_list){(const struct cidr *)fleet->spared.data,
                                       fleet->spared.length / sizeof(struct cidr)};
    place->locked = (struct cidr_list){(const struct cidr *)fleet->locked.data,
                                       fleet->locked.length / sizeof(struct cidr)};
}

void fleet_free(struct fleet *fleet)
{
    json_decref(fleet->places);
    buffer_free(&fleet->spared);
    buffer_free(&fleet->locked);
    *fleet = (struct fleet){0};
}
