#include "cli/join/vm_files.h"

#include "base/address.h"
#include "base/file.h"
#include "json/json_text.h"
#include "json/yaml_tree.h"

#include <netdb.h>
#include <stdio.h>

#define BLANKS " \t\r"

struct vm {
    struct arena arena;
    const char *environment; /* the text of cluster.env, after a line end */
    const char *hosts;       /* likewise */
    json_t *mesh;
    const json_t *metadata; /* in `mesh` */
};

static const char *read_lines(struct vm *vm, const char *folder, const char *name,
                              struct error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const char *path = arena_printf(&vm->arena, "%s/%s", folder, name);
    struct buffer text = {0};
    if (!file_read(path, MIB, &text, error))
        return NULL;
    const char *start = text.length > 0 ? (const char *)text.data : "";
    bool is_text = strlen(start) == text.length;
    if (strncmp(start, byte_order_mark, strlen(byte_order_mark)) == 0)
        start += strlen(byte_order_mark);
    const char *lines = is_text ? arena_printf(&vm->arena, "\n%s", start) : NULL;
    buffer_free(&text);
    error_set(error, "%s: not UTF-8 text; save the file as UTF-8", path);
    return lines;
}

static bool read_files(struct vm *vm, const char *folder, struct error *error)
{
    const char *mesh = read_lines(vm, folder, "mesh.yaml", error);
    if (!mesh || !(vm->environment = read_lines(vm, folder, "cluster.env", error)) ||
        !(vm->hosts = read_lines(vm, folder, "hosts", error)))
        return false;
    mesh += *mesh == '\n';
    if (!(vm->mesh = yaml_tree_parse(mesh, strlen(mesh), error)))
        return error_prefix(error, "%s/mesh.yaml", folder);
    vm->metadata = json_object_get(json_object_get(vm->mesh, "defaultConfig"), "proxyMetadata");
    return json_string_length(json_object_get(vm->metadata, "POD_NAMESPACE")) > 0 ||
           error_set(error, "%s/mesh.yaml: defaultConfig.proxyMetadata has no POD_NAMESPACE",
                     folder);
}

static const char *text_or(const json_t *value, const char *fallback)
{
    return json_string_length(value) > 0 ? json_string_value(value) : fallback;
}

static const char *metadata_or(const struct vm *vm, const char *key, const char *fallback)
{
    return text_or(json_object_get(vm->metadata, key), fallback);
}

/* For the few values that mesh.yaml lacks: words and lists, perhaps in quotes. The last one wins,
 * as in a shell. "" if there is none. */
static const char *variable(struct vm *vm, const char *name)
{
    const char *start = arena_printf(&vm->arena, "\n%s=", name);
    const char *value = "";
    for (const char *at = vm->environment; *start && (at = strstr(at, start));)
        value = at += strlen(start);
    value += *value == '\'' || *value == '"';
    return arena_printf(&vm->arena, "%.*s", (int)strcspn(value, "'\"\r\n"), value);
}

/* `address` is NAME:PORT. The result has the IP that the file `hosts` gives for the name, if any.
 */
static const char *look_up(struct vm *vm, const char *address, const char **name)
{
    const char *colon = strrchr(address, ':');
    *name = arena_printf(&vm->arena, "%.*s", colon ? (int)(colon - address) : 0, address);
    for (const char *line = vm->hosts; colon && (line = strchr(line, '\n'));) {
        char first[64];
        char second[256];
        struct address found;
        if (sscanf(++line, "%63s%*[" BLANKS "]%255s", first, second) == 2 &&
            strcmp(second, *name) == 0 && ip_parse(first, &found.ip) &&
            port_parse(colon + 1, &found.port))
            return arena_printf(&vm->arena, "%s", address_text(&found).text);
    }
    return address;
}

/* Connecting a datagram socket sends nothing. */
static const char *address_towards(struct vm *vm, const char *server, struct error *error)
{
    char host[HOSTNAME_SIZE];
    uint16_t port;
    struct addrinfo *found = NULL;
    union socket_address own;
    int fd = -1;
    bool good =
        address_split(server, host, sizeof host, &port) &&
        getaddrinfo(host, "15012", &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found) == 0 &&
        (fd = socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0)) >= 0 &&
        connect(fd, found->ai_addr, found->ai_addrlen) == 0 &&
        getsockname(fd, &own.any, &(socklen_t){sizeof own}) == 0;
    file_close(fd);
    if (found)
        freeaddrinfo(found);
    if (!good) {
        error_set(error, "no way to istiod at %s. Give istioctl --ingressIP, or give --istiod here",
                  server);
        return NULL;
    }
    struct address address = address_from_socket(&own);
    return arena_printf(&vm->arena, "%s", ip_text(&address.ip).text);
}

/* As istiod names an entry that it registers. */
static const char *entry_name(struct vm *vm, const char *address, struct error *error)
{
    const char *group = metadata_or(vm, "ISTIO_META_AUTO_REGISTER_GROUP", NULL);
    const char *network = metadata_or(vm, "ISTIO_META_NETWORK", "");
    if (!group) {
        error_set(error,
                  "give istioctl --autoregister, or give --name here: that of a WorkloadEntry with "
                  "the label networking.istio.io/tunnel: http");
        return NULL;
    }
    char *name =
        (char *)arena_printf(&vm->arena, "%s-%s%s%s", group, address, *network ? "-" : "", network);
    for (char *colon; (colon = strchr(name, ':'));)
        *colon = '-';
    return name;
}

/* What cannot be read is passed on as text, for the check of the whole file to name. */
static json_t *split_list(const char *list, bool of_ports)
{
    json_t *items = json_array();
    for (size_t length; *(list += strspn(list, "," BLANKS)); list += length) {
        length = strcspn(list, "," BLANKS);
        json_t *item = json_stringn(list, length);
        uint16_t port;
        if (item && of_ports && port_parse(json_string_value(item), &port)) {
            json_decref(item);
            item = json_integer(port);
        }
        json_append(&items, item);
    }
    return items;
}

static json_t *describe_host(struct vm *vm, bool captures_dns)
{
    const char *ranges = variable(vm, "ISTIO_SERVICE_CIDR");
    json_t *host = json_pack("{so sb}", "exemptPorts",
                             split_list(variable(vm, "ISTIO_LOCAL_EXCLUDE_PORTS"), true),
                             "captureDns", captures_dns);
    if (*ranges && strcmp(ranges, "*") != 0)
        json_put(&host, "outboundRanges", split_list(ranges, false));
    return host;
}

static json_t *describe_node(const struct vm *vm, const char *account)
{
    static const char plain[] = "ISTIO_META_";
    static const char structured[] = "ISTIO_METAJSON_";
    json_t *node = json_pack("{ss}", "SERVICE_ACCOUNT", account);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)vm->metadata, key, value) {
        const char *text = text_or(value, NULL);
        json_t *parsed = NULL;
        if (text && strncmp(key, plain, strlen(plain)) == 0)
            json_put(&node, key + strlen(plain), json_incref(value));
        else if (text && strncmp(key, structured, strlen(structured)) == 0 &&
                 (parsed = json_loads(text, JSON_DECODE_ANY, NULL)))
            json_put(&node, key + strlen(structured), parsed);
    }
    return node;
}

static json_t *translate(struct vm *vm, const struct vm_choices *choices, struct error *error)
{
    const char *discovery =
        text_or(json_object_get(json_object_get(vm->mesh, "defaultConfig"), "discoveryAddress"),
                "istiod.istio-system.svc:15012");
    const char *authority = variable(vm, "CA_ADDR");
    const char *xds_name;
    const char *ca_name;
    const char *xds = look_up(vm, discovery, &xds_name);
    const char *ca = look_up(vm, *authority ? authority : discovery, &ca_name);
    if (choices->istiod)
        xds = ca = choices->istiod;
    const char *address = choices->address ? choices->address : variable(vm, "ISTIO_SVC_IP");
    if (!*address && !(address = address_towards(vm, xds, error)))
        return NULL;
    struct ip ip;
    if (!ip_parse(address, &ip)) {
        error_set(error, "\"%.100s\" is not an IP address", address);
        return NULL;
    }
    const char *name = choices->name ? choices->name : entry_name(vm, address, error);
    if (!name)
        return NULL;
    const char *namespace = metadata_or(vm, "POD_NAMESPACE", "");
    const char *account = metadata_or(vm, "SERVICE_ACCOUNT", "default");
    const json_t *dns = json_object_get(vm->metadata, "ISTIO_META_DNS_CAPTURE");
    bool captures_dns = json_is_true(dns) || strcmp(text_or(dns, ""), "true") == 0;
    json_t *node = describe_node(vm, account);
    if (choices->name)
        json_object_del(node, "AUTO_REGISTER_GROUP");
    error_set(error, "out of memory, or a value is not UTF-8");
    /* clang-format off */
    return json_pack("{s{ss ss ss ss ss ss ss ss ss ss ss ss ss ss sb} so s[{ss ss ss so}]}",
        "settings",
            "xdsAddress", xds, "altXdsHostname", xds_name, "xdsRootCa", VM_ROOTS_FILE,
            "caAddress", ca, "altCaHostname", ca_name, "caRootCa", VM_ROOTS_FILE,
            "authToken", VM_TOKEN_FILE, "identityFolder", choices->identity_folder,
            "podName", name, "podNamespace", namespace, "instanceIp", address,
            "clusterId", metadata_or(vm, "ISTIO_META_CLUSTER_ID", "Kubernetes"),
            "network", metadata_or(vm, "ISTIO_META_NETWORK", ""),
            "trustDomain", metadata_or(vm, "TRUST_DOMAIN", "cluster.local"),
            "dnsEnabled", captures_dns,
        "nodeMetadata", node,
        "localWorkloads",
            "name", name, "namespace", namespace, "serviceAccount", account,
            "host", describe_host(vm, captures_dns));
    /* clang-format on */
}

json_t *vm_files_translate(const char *folder, const struct vm_choices *choices,
                           struct error *error)
{
    struct vm vm = {.arena.is_scratch = true};
    json_t *config = read_files(&vm, folder, error) ? translate(&vm, choices, error) : NULL;
    if (vm.arena.failed) {
        json_decref(config);
        config = NULL;
        error_set(error, "out of memory");
    }
    json_decref(vm.mesh);
    arena_free(&vm.arena);
    return config;
}
