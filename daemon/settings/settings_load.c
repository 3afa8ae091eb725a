#include "settings/settings_load.h"

#include "base/file.h"
#include "log/log.h"
#include "settings/cpus.h"
#include "settings/duration.h"
#include "settings/settings_variable.h"
#include "json/yaml_tree.h"

#include <ctype.h>
#include <unistd.h>

#define META_PREFIX "ISTIO_META_"

const struct other_variable settings_other_variables[] = {
    {"TERMINATION_GRACE_PERIOD_SECONDS",
     "Sets the drain deadline 5 s short of this, or 1 s short if it is 10 or less"},
    {"ZTUNNEL_RESOURCE_CPU_LIMIT", "The CPUs that the proxy has, and the default for workers"},
    {"ZTUNNEL_CPU_LIMIT", "The CPUs that the proxy has, if that is unset"},
    {"ZTUNNEL_RESOURCE_CPU_REQUEST", "The least default for workers"},
    {"PROXY_CONFIG", "YAML or JSON laid over defaultConfig in " MESH_FILE},
    {"KUBERNETES_SERVICE_HOST", "If set, istiod is looked for at its address in the cluster"},
    {"ISTIO_META_x", "Node metadata x, as text"},
    {"ISTIO_METAJSON_x", "Node metadata x, as JSON; left out, with a warning, if it is not"},
    {"XDS_HEADER_x", "Adds the header x to xDS calls"},
    {"CA_HEADER_x", "Adds the header x to calls to the certificate authority"},
    {"SPIFFE_BROKER_WORKLOAD_API_SOCKET", "Stands for SPIFFE_ENDPOINT_SOCKET"},
    {"FAKE_CA", "Must not be true: there is no built-in certificate authority"},
    {0},
};

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool is_set(const struct setting *row)
{
    const char *text = getenv(row->variable);
    return text && text[0];
}

static bool apply_grace_period(struct settings *out, struct error *error)
{
    static const char name[] = "TERMINATION_GRACE_PERIOD_SECONDS";
    const char *text = getenv(name);
    if (!text || !text[0] || is_set(SETTING_OF(drain_deadline_ms)))
        return true;
    int64_t seconds;
    if (!setting_parse_count(text, &seconds))
        return error_set(error, "%s: expected whole seconds, not \"%.60s\"", name, text);
    seconds = MIN(seconds, DURATION_MOST_MS / 1000);
    out->drain_deadline_ms = MAX(seconds > 10 ? seconds - 5 : seconds - 1, 1) * 1000;
    return true;
}

/* Changes the host of a listener if `host` is not NULL, and its port if `port` is not. */
static bool move_listener(struct settings *out, const char **listener, const char *host,
                          const char *port, struct error *error)
{
    const char *colon = strrchr(*listener, ':');
    char text[64];
    snprintf(text, sizeof text, "%.*s:%s", (int)(host ? strlen(host) : (size_t)(colon - *listener)),
             host ? host : *listener, port ? port : colon + 1);
    return settings_keep(out, listener, text, strlen(text), error);
}

/* Istio's sidecars have other providers, and charts may set one of those for every proxy. */
static bool choose_issuer(struct settings *out, bool with_file, struct error *error)
{
    static const char *const providers[] = {[ISSUER_WORKLOAD_API] = "spiffe_workload",
                                            [ISSUER_BROKER_API] = "spiffe_broker",
                                            [ISSUER_DELEGATED_API] = "spiffe_delegated"};
    for (out->issuer = ISSUER_WORKLOAD_API; out->issuer <= ISSUER_DELEGATED_API; out->issuer++)
        if (strcmp(out->ca_provider, providers[out->issuer]) == 0)
            return true;
    if (strncasecmp(out->ca_provider, "spi", strlen("spi")) == 0)
        return error_set(error,
                         "caProvider (CA_PROVIDER): expected spiffe_workload, spiffe_broker or "
                         "spiffe_delegated, not \"%.60s\"",
                         out->ca_provider);
    if (out->spire_enabled)
        out->issuer = ISSUER_DELEGATED_API;
    else if (!with_file || out->ca_address[0])
        out->issuer = ISSUER_ISTIOD;
    else
        out->issuer = out->spiffe_socket[0] ? ISSUER_WORKLOAD_API : ISSUER_NONE;
    return true;
}

static bool apply_variables(struct settings *out, bool with_file, struct error *error)
{
    static const char cluster[] = META_PREFIX "CLUSTER_ID";
    static const char workload_api[] = "SPIFFE_BROKER_WORKLOAD_API_SOCKET";
    if (!apply_grace_period(out, error))
        return false;
    SETTINGS_FOREACH (row) {
        if (!row->section && !(with_file && (row->istio_only || row->needs_key)) &&
            !setting_from_variable(row, row->variable, getenv(row->variable), out, error))
            return false;
    }
    if (!setting_from_variable(SETTING_OF(cluster_id), cluster, getenv(cluster), out, error) ||
        !setting_from_variable(SETTING_OF(spiffe_socket), workload_api, getenv(workload_api), out,
                               error) ||
        !choose_issuer(out, with_file, error) ||
        (out->workers == 0 && !cpus_default_workers(&out->workers, error)))
        return false;

    const char **listeners[] = {&out->admin_address, &out->stats_address, &out->readiness_address};
    for (size_t i = 0; i < ARRAY_LENGTH(listeners) && !out->ipv6_enabled; i++) {
        if (after_prefix(*listeners[i], "[::]:") &&
            !move_listener(out, listeners[i], "0.0.0.0", NULL, error))
            return false;
    }
    if (!out->proxy_enabled && !out->dns_enabled)
        return error_set(error, "there is nothing to serve: proxyEnabled (ENABLE_PROXY) and "
                                "dnsEnabled (ISTIO_META_DNS_CAPTURE) are both false");
    if (out->dns_enabled && !out->dns_address[0])
        return error_set(error, "the DNS proxy needs dnsAddress (ISTIO_META_DNS_PROXY_ADDR)");
    return true;
}

static void start_from_defaults(struct settings *out)
{
    *out = settings_defaults;
    out->workers = 0; /* until a source gives a count */
}

static bool is_path(const struct setting *row, const char *text)
{
    return row->kind == SETTING_PATH ||
           (row->may_be_path && strcmp(text, "SYSTEM") != 0 && !strstr(text, "-----BEGIN"));
}

static void read_setting(const struct setting *row, struct json_node node, const char *path,
                         struct settings *out)
{
    struct error cause;
    const char *text = json_string_value(node.value);
    bool good;
    if (row->istio_only) {
        good = error_set(&cause, "has no effect with a file; without one, set %s", row->variable);
    } else if (text && text[0] && is_path(row, text)) {
        struct arena arena = {.is_scratch = true};
        const char *beside = file_beside(path, text, &arena);
        good = !arena.failed ? setting_from_text(row, beside, out, &cause)
                             : error_set(&cause, "out of memory");
        arena_free(&arena);
    } else {
        good = setting_from_json(row, node.value, out, &cause);
    }
    if (!good)
        json_read_fail(node, "%s", cause.text);
}

void settings_read_file(const struct json_node *object, const char *path, struct settings *out)
{
    static const char *const keys[] = {
#define SECTION(title)
#define SETTING(kind, field, initial, key, ...) key,
#include "settings/settings_table.inc"
    };
    json_read_keys(*object, keys, ARRAY_LENGTH(keys));

    start_from_defaults(out);
    SETTINGS_FOREACH (row) {
        if (row->section)
            continue;
        struct error cause;
        struct json_node node = json_read_member(object, row->key);
        if (node.value)
            read_setting(row, node, path, out);
        else if (row->off_with_file &&
                 !setting_from_text(row, setting_is_text(row) ? "" : "false", out, &cause))
            json_read_fail(node, "%s", cause.text);
    }
}

bool settings_override(struct settings *out, struct error *error)
{
    return apply_variables(out, true, error);
}

static void read_port(struct json_node node, const char **listener, struct settings *out)
{
    char port[sizeof "65535"];
    struct error cause;
    snprintf(port, sizeof port, "%u", (uint16_t)json_read_integer(node, 0, UINT16_MAX, 0));
    if (node.value && !move_listener(out, listener, NULL, port, &cause))
        json_read_fail(node, "%s", cause.text);
}

/* Istio's ProxyConfig has many more keys, which are not for this proxy. */
static void read_proxy_config(const struct json_node *config, struct settings *out)
{
    struct json_node address = json_read_member(config, "discoveryAddress");
    struct error cause;
    if (address.value && !getenv(SETTING_OF(xds_address)->variable)) {
        if (!setting_from_text(SETTING_OF(xds_address), json_read_text(address, ""), out, &cause))
            json_read_fail(address, "%s", cause.text);
    }
    struct json_node concurrency = json_read_member(config, "concurrency");
    if (concurrency.value) {
        char count[sizeof "65535"];
        snprintf(count, sizeof count, "%u",
                 (uint16_t)json_read_integer(concurrency, 0, UINT16_MAX, 0));
        if (!setting_from_variable(SETTING_OF(workers), "concurrency", count, out, &cause))
            json_read_fail(concurrency, "%s", cause.text);
    }
    read_port(json_read_member(config, "proxyAdminPort"), &out->admin_address, out);
    read_port(json_read_member(config, "statsPort"), &out->stats_address, out);

    struct json_node metadata = json_read_member(config, "proxyMetadata");
    JSON_READ_MEMBERS (member, &metadata) {
        const char *key = after_prefix(member.key, META_PREFIX);
        json_t *value = json_string(json_read_text(member, ""));
        if (json_object_set_new(out->node_metadata, key ? key : member.key, value) != 0)
            json_read_fail(member, "out of memory");
    }
}

/* The config is the whole document, or its member `key`. */
static bool load_proxy_config(const char *source, const char *text, size_t length, const char *key,
                              struct settings *out, struct error *error)
{
    json_t *tree = yaml_tree_parse(text, length, error);
    if (!tree)
        return error_prefix(error, "%s", source);
    struct json_reader reader;
    struct json_node root = json_reader_begin(&reader, tree, error);
    reader.scalars_are_text = true;
    struct json_node config = key ? json_read_member(&root, key) : root;
    read_proxy_config(&config, out);
    json_decref(tree);
    return json_reader_end(&reader) || error_prefix(error, "%s", source);
}

static bool load_proxy_configs(struct settings *out, struct error *error)
{
    struct buffer file = {0};
    bool good = file_read(MESH_FILE, MIB, &file, error)
                    ? load_proxy_config(MESH_FILE, (const char *)file.data, file.length,
                                        "defaultConfig", out, error)
                    : errno == ENOENT;
    buffer_free(&file);
    const char *text = getenv("PROXY_CONFIG");
    return good &&
           (!text || load_proxy_config("PROXY_CONFIG", text, strlen(text), NULL, out, error));
}

/* Each returns NULL, with the cause, for a wrong variable. It may change the name. */
typedef json_t *value_reader(char *name, const char *text, struct error *error);

static json_t *read_text(char *name UNUSED, const char *text, struct error *error)
{
    error_set(error, "not valid UTF-8");
    return json_string(text);
}

static json_t *read_json(char *name UNUSED, const char *text, struct error *error)
{
    json_error_t fault;
    json_t *value = json_loads(text, JSON_DECODE_ANY, &fault);
    if (!value)
        error_set(error, "expected JSON: %s", fault.text);
    return value;
}

/* The message never shows the value, which may be a credential. */
static json_t *read_header(char *name, const char *text, struct error *error)
{
    bool good = name[0] != '\0';
    for (char *at = name; *at; at++) {
        *at = (char)tolower((unsigned char)*at);
        good &= isalnum((unsigned char)*at) || strchr("!#$%&'*+-.^_`|~", *at);
    }
    for (const char *at = text; *at; at++)
        good &= !iscntrl((unsigned char)*at) || *at == '\t';
    error_set(error, "expected a header name, and a value of UTF-8 with no control character");
    return good ? json_string(text) : NULL;
}

static bool leave_out(const char *entry, struct settings *out, struct error *error)
{
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(entry, "="), entry);
    struct error fault = *error;
    error_set(error, "%s; left out", fault.text);
    return settings_warn(out, name, error);
}

/* Adds to `object` each variable that begins with `prefix`, under the rest of its name. One that is
 * wrong is an error, or if `lenient` is not NULL, a warning there. */
static bool gather(const char *prefix, value_reader *read_value, json_t *object,
                   struct settings *lenient, struct error *error)
{
    for (char **entry = environ; *entry; entry++) {
        const char *rest = after_prefix(*entry, prefix);
        const char *equals = rest ? strchr(rest, '=') : NULL;
        if (!equals)
            continue;
        error_set(error, "out of memory");
        char *name = strndup(rest, (size_t)(equals - rest));
        json_t *value = name ? read_value(name, equals + 1, error) : NULL;
        bool added = json_object_set_new(object, name, value) == 0;
        free(name);
        if (!added && !(lenient && leave_out(*entry, lenient, error)))
            return error_prefix(error, "%.*s", (int)(equals - *entry), *entry);
    }
    return true;
}

/* Settings that are node metadata can come from proxyMetadata as well as from their variables. */
static bool apply_metadata(struct settings *out, struct error *error)
{
    SETTINGS_FOREACH (row) {
        const char *key = row->section ? NULL : after_prefix(row->variable, META_PREFIX);
        const char *text = json_string_value(json_object_get(out->node_metadata, key));
        if (text && !text[0] && row->kind == SETTING_SWITCH)
            text = "false"; /* as in ztunnel */
        if (!setting_from_variable(row, row->variable, text, out, error))
            return false;
    }
    const char *version = json_string_value(json_object_get(out->node_metadata, "ISTIO_VERSION"));
    return !version || settings_keep(out, &out->istio_version, version, strlen(version), error);
}

static bool apply_dedicated_mode(struct settings *out, struct error *error)
{
    if (!is_set(SETTING_OF(packet_mark)))
        out->packet_mark = 0;
    const char **parts[] = {&out->workload_namespace, &out->workload_name,
                            &out->workload_service_account};
    const char *rest = out->workload_info;
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++) {
        size_t length = strcspn(rest, "/");
        if (length == 0 || rest[length] != (i + 1 < ARRAY_LENGTH(parts) ? '/' : '\0'))
            return error_set(error,
                             "PROXY_WORKLOAD_INFO: PROXY_MODE=dedicated needs "
                             "NAMESPACE/NAME/ACCOUNT, not \"%.200s\"",
                             out->workload_info);
        if (!settings_keep(out, parts[i], rest, length, error))
            return false;
        rest += length + 1;
    }
    return true;
}

static bool check_istio_settings(const struct settings *loaded, struct error *error)
{
    const char *fake_ca = getenv("FAKE_CA");
    if (fake_ca && fake_ca[0] && strcmp(fake_ca, "false") != 0)
        return error_set(error, "FAKE_CA: expected false, as there is no built-in certificate "
                                "authority; set CA_ADDRESS");
    if (loaded->local_xds[0] && loaded->local_xds_path[0])
        return error_set(error, "only one of LOCAL_XDS_PATH and LOCAL_XDS may be set");
    if (loaded->xds_on_demand && loaded->dns_enabled)
        return error_set(error, "XDS_ON_DEMAND=true needs ISTIO_META_DNS_CAPTURE=false");
    return true;
}

bool settings_load_environment(struct settings *out, struct error *error)
{
    start_from_defaults(out);
    if (getenv("KUBERNETES_SERVICE_HOST"))
        out->xds_address = out->ca_address = "istiod.istio-system.svc:15012";
    if (access(out->auth_token, F_OK) != 0)
        out->auth_token = "";
    out->node_metadata = json_object();
    out->xds_headers = json_object();
    out->ca_headers = json_object();
    if (!out->node_metadata || !out->xds_headers || !out->ca_headers)
        return error_set(error, "out of memory");

    return load_proxy_configs(out, error) &&
           gather(META_PREFIX, read_text, out->node_metadata, NULL, error) &&
           apply_metadata(out, error) &&
           gather("ISTIO_METAJSON_", read_json, out->node_metadata, out, error) &&
           gather("XDS_HEADER_", read_header, out->xds_headers, NULL, error) &&
           gather("CA_HEADER_", read_header, out->ca_headers, NULL, error) &&
           apply_variables(out, false, error) &&
           (!out->dedicated || apply_dedicated_mode(out, error)) &&
           check_istio_settings(out, error);
}

void settings_log_warnings(const struct settings *loaded)
{
    const char *name;
    json_t *text;
    json_object_foreach (loaded->warnings, name, text) {
        LOG_FIELDS(LOG_WARN, LOG_CONFIG, "doubtful variable", LOG_TEXT("variable", name),
                   LOG_TEXT("detail", json_string_value(text)));
    }
}

bool settings_check_reload(const struct settings *running, const struct settings *next,
                           struct error *error)
{
    SETTINGS_FOREACH (row) {
        if (row->section || row->reloads)
            continue;
        json_t *before = setting_to_json(row, running);
        json_t *after = setting_to_json(row, next);
        bool same = json_equal(before, after);
        json_decref(before);
        json_decref(after);
        if (!same)
            return error_set(error, "settings.%s: changing this takes a restart", row->key);
    }
    return running->node_metadata == next->node_metadata ||
           json_equal(running->node_metadata, next->node_metadata) ||
           error_set(error, "nodeMetadata: changing this takes a restart");
}

void settings_free(struct settings *owner)
{
    json_decref(owner->node_metadata);
    json_decref(owner->xds_headers);
    json_decref(owner->ca_headers);
    json_decref(owner->warnings);
    json_decref(owner->storage);
    *owner = settings_defaults;
}
