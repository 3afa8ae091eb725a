#include "source/file/config_file.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/name.h"
#include "identity/credential_audit.h"
#include "mesh/draft.h"
#include "mesh/identity.h"
#include "settings/settings_load.h"
#include "source/file/config_leaks.h"
#include "source/file/config_mesh.h"
#include "source/file/expectations.h"

#include <openssl/base64.h>
#include <unistd.h>

/* The path to read for the one that was given. */
static const char *find_source(struct config_file *config, const char **passed_over)
{
    static const char *const endings[] = {"yaml", "d"};
    const char *path = config->path;
    const char *dot = strrchr(path, '.');
    bool is_there = access(path, F_OK) == 0 || errno != ENOENT;
    for (size_t i = 0; dot && strcmp(dot, ".json") == 0 && i < ARRAY_LENGTH(endings); i++) {
        const char *other = arena_printf(&config->arena, "%.*s.%s", (int)(dot - config->path),
                                         config->path, endings[i]);
        if (access(other, F_OK) != 0)
            continue;
        *(is_there ? passed_over : &path) = other;
        is_there = true;
    }
    return path;
}

static bool read_tree(struct config_file *config, struct error *error)
{
    const char *passed_over = NULL;
    const char *path = find_source(config, &passed_over);
    struct config_tree *tree = &config->tree;
    if (!config_tree_add(tree, path, error))
        return false;
    uint8_t hash[SHA256_DIGEST_LENGTH];
    SHA256_Final(hash, &tree->digest);
    EVP_EncodeBlock((uint8_t *)config->digest, hash, sizeof hash);
    config->title = path;
    config->anchor = tree->is_folder ? arena_printf(&config->arena, "%s/", path) : path;
    config->notes = json_incref(tree->files.notes);
    if (passed_over)
        json_array_append_new(config->notes,
                              json_sprintf("%s is not read, since %s is", passed_over, path));
    return config->arena.failed ? error_set(error, "out of memory")
                                : config_tree_merge(tree, error);
}

/* A copy of text that may not be empty: as a path beside `file`, unless that is "". */
static const char *read_copy(struct json_node node, const char *file, struct config_file *config)
{
    const char *text = json_read_text(node, "");
    const char *copy = file_beside(file, text, &config->arena);
    if (!text[0] || config->arena.failed)
        json_read_fail(node, text[0] ? "out of memory" : "must not be empty");
    return copy;
}

static void read_place(struct json_node node, struct config_file *config,
                       struct local_workload *workload)
{
    struct json_node namespace = json_read_member(&node, "networkNamespace");
    struct json_node host = json_read_member(&node, "host");
    if (!namespace.value == !host.value)
        json_read_fail(node, "needs either \"networkNamespace\" or \"host\"");
    else if (host.value)
        workload->host = host_place_read(host, &config->settings);
    else
        workload->namespace_path = read_copy(namespace, config->anchor, config);
}

static void read_certificate_paths(struct json_node node, struct config_file *config,
                                   struct local_workload *workload)
{
    struct json_node certificate = json_read_member(&node, "certificate");
    struct json_node key = json_read_member(&node, "key");
    if (!certificate.value && (key.value || config->settings.issuer == ISSUER_NONE))
        json_read_fail(node, "missing key \"certificate\"%s",
                       key.value ? "" : ". To do without, set spiffeSocket or caAddress");
    if (!certificate.value)
        return;
    workload->certificate_path = read_copy(certificate, config->anchor, config);
    workload->key_path = read_copy(key.value ? key : certificate, config->anchor, config);
}

static void read_local_workload(struct json_node node, struct config_file *config)
{
    JSON_READ_KEYS(node, "name", "namespace", "serviceAccount", "networkNamespace", "host",
                   "certificate", "key");
    struct local_workload *workload = &config->workloads[config->workload_count++];
    workload->name = read_copy(json_read_required(&node, "name"), "", config);
    workload->namespace = read_copy(json_read_required(&node, "namespace"), "", config);
    workload->service_account = read_copy(json_read_required(&node, "serviceAccount"), "", config);
    read_place(node, config, workload);
    if (workload->host)
        config->host = workload;
    /* The fleet's entry comes last. */
    bool is_of_fleet =
        config->fleet.own_name && node.index + 1 == json_array_size(node.parent->value);
    if (is_of_fleet && workload->host)
        fleet_complete_place(&config->fleet, workload->host);
    workload->title = is_of_fleet ? arena_printf(&config->arena, "hosts.%s", workload->name)
                                  : arena_printf(&config->arena, "localWorkloads[%zu]", node.index);
    read_certificate_paths(node, config, workload);
    workload->uid = arena_printf(&config->arena, "%s/%s", workload->namespace, workload->name);
    if (config->arena.failed)
        json_read_fail(node, "out of memory");
    for (size_t i = 0; !node.reader->failed && i < node.index; i++) {
        if (strcmp(config->workloads[i].uid, workload->uid) == 0)
            json_read_fail(node, "localWorkloads[%zu] is %s too", i, workload->uid);
        const char *other_path = config->workloads[i].namespace_path;
        if (workload->host && !other_path)
            json_read_fail(node, "localWorkloads[%zu] is the host too", i);
        if (!workload->host && other_path && strcmp(other_path, workload->namespace_path) == 0)
            json_read_fail(node, "localWorkloads[%zu] has the same network namespace", i);
    }
}

static void read_local_parts(const struct json_node *root, struct config_file *config)
{
    struct json_node roots = json_read_member(root, "trustRoots");
    if (json_read_length(roots) > CONFIG_MOST_ROOT_FILES)
        json_read_fail(roots, "more than the limit of %d files", CONFIG_MOST_ROOT_FILES);
    JSON_READ_ELEMENTS (path, &roots)
        config->root_paths[config->root_count++] = read_copy(path, config->anchor, config);

    struct json_node workloads = json_read_member(root, "localWorkloads");
    size_t count = json_read_length(workloads);
    if (count > CONFIG_MOST_LOCAL_WORKLOADS)
        json_read_fail(workloads, "more than the limit of %d", CONFIG_MOST_LOCAL_WORKLOADS);
    else if (!(config->workloads =
                   arena_allocate(&config->arena, count, sizeof *config->workloads)))
        json_read_fail(workloads, "out of memory");
    else
        JSON_READ_ELEMENTS (workload, &workloads)
            read_local_workload(workload, config);
    for (size_t i = 0; config->root_count == 0 && i < config->workload_count; i++)
        if (config->workloads[i].certificate_path)
            json_read_fail(roots, "local workloads need at least one file of root certificates");
}

static void read_node_metadata(struct json_node node, struct settings *out)
{
    if (node.value && !json_is_object(node.value))
        json_read_fail(node, "expected an object");
    else
        out->node_metadata = json_incref(node.value);
}

bool config_file_read(const char *path, struct config_file *out, struct error *error)
{
    out->path = path;
    out->arena.is_scratch = true;
    if (!read_tree(out, error))
        return false;

    struct json_reader reader;
    struct json_node root = config_tree_read(&out->tree, &reader, error);
    struct json_node own_settings = json_read_member(&root, "settings");
    settings_read_file(&own_settings, out->anchor, &out->settings);
    read_node_metadata(json_read_member(&root, "nodeMetadata"), &out->settings);
    /* The variables have a say in what a local workload needs. */
    bool overridden = reader.failed || settings_override(&out->settings, error);
    if (overridden) {
        fleet_expand(&out->tree, &root, &out->settings, &out->fleet);
        read_local_parts(&root, out);
    }
    return json_reader_end(&reader) && overridden;
}

bool config_file_has_place(const struct config_file *config, struct error *error)
{
    return !*config->fleet.stranger.text || error_set(error, "%s", config->fleet.stranger.text);
}

/* Finds the one record that mesh_find_local will give for the pod. */
static const struct workload *find_record(struct json_node node, const struct mesh_change *change,
                                          const struct local_workload *local)
{
    const struct workload *found = NULL;
    const struct workload *elsewhere = NULL;
    for (size_t i = 0; i < change->added.count; i++) {
        const struct workload *record = (const struct workload *)change->added.records[i];
        if (record->record.kind != RECORD_WORKLOAD ||
            strcmp(record->labels.name, local->name) != 0 ||
            strcmp(record->labels.namespace, local->namespace) != 0 ||
            strcmp(record->traits->service_account, local->service_account) != 0)
            continue;
        if (settings.node_name[0] && strcmp(record->node, settings.node_name) != 0)
            elsewhere = record;
        else if (found)
            json_read_fail(node, "the workloads \"%s\" and \"%s\" both match it", found->record.key,
                           record->record.key);
        else
            found = record;
    }
    if (found || settings.xds_address[0])
        return found;
    if (elsewhere)
        json_read_fail(node, "its workload has the node \"%s\", but nodeName is \"%s\"",
                       elsewhere->node, settings.node_name);
    else
        json_read_fail(node,
                       "no entry of \"workloads\" has the name \"%s\", the namespace \"%s\" and "
                       "the serviceAccount \"%s\"",
                       local->name, local->namespace, local->service_account);
    return NULL;
}

/* What can be said of a local workload whose record is to come from istiod. NULL after a fault. */
static const struct workload *presume_record(struct json_node node,
                                             const struct local_workload *local)
{
    struct workload_draft draft = {.labels = {.name = local->name, .namespace = local->namespace},
                                   .network = settings.network,
                                   .traits = {.trust_domain = settings.trust_domain,
                                              .service_account = local->service_account}};
    struct error error;
    struct identity_parts parts;
    const struct workload *record =
        (const struct workload *)workload_new((struct record_label){0}, &draft, &error);
    if (record && identity_parse(record->labels.identity, strlen(record->labels.identity), &parts))
        return record;
    json_read_fail(node, "%s",
                   record ? "its namespace, account and trustDomain make no valid identity"
                          : error.text);
    workload_unref(record);
    return NULL;
}

/* istiod certifies only the caller itself, so the workloads that it serves share one certificate.
 */
static void choose_certificate_key(struct json_node node, struct config_file *config)
{
    struct local_workload *local = &config->workloads[node.index];
    bool from_istiod = !local->certificate_path && settings.issuer == ISSUER_ISTIOD;
    local->certificate_key = from_istiod ? local->identity : local->uid;
    for (size_t i = 0; from_istiod && i < node.index; i++)
        if (!config->workloads[i].certificate_path &&
            config->workloads[i].identity != local->identity)
            json_read_fail(
                node, "istiod gives this daemon one identity, and localWorkloads[%zu] has another",
                i);
}

static void place_in_mesh(const struct json_node *workloads, const struct mesh_change *change,
                          struct config_file *config)
{
    const char *checked_network = NULL;
    JSON_READ_ELEMENTS (node, workloads) {
        struct local_workload *local = &config->workloads[node.index];
        const struct workload *record = workload_ref(find_record(node, change, local));
        if (!record && (node.reader->failed || !(record = presume_record(node, local))))
            return;
        local->identity = name_ref(record->labels.identity);
        choose_certificate_key(node, config);
        if (record->network != checked_network)
            config_leaks_check_networks(node, change, record);
        checked_network = record->network;
        struct error error;
        if (local->host &&
            !host_capture_plan(local->host, record, change, &settings, &config->capture, &error))
            json_read_fail(node, "%s", error.text);
        workload_unref(record);
    }
}

static bool run_tests(struct access_model *model, struct error *error)
{
    json_t *failures = json_array();
    if (!failures)
        return error_set(error, "out of memory");
    expectations_run(model, failures);
    size_t count = model->root->reader->failed ? 0 : json_array_size(failures);
    if (count > 0)
        error_set(error, "%s%s", json_string_value(json_array_get(failures, 0)),
                  count > 1 ? ". hboned policy test lists the other failures" : "");
    json_decref(failures);
    return count == 0;
}

bool config_file_read_mesh(struct config_file *config, struct mesh_change *change,
                           struct error *error)
{
    struct json_reader reader;
    struct json_node root = config_tree_read(&config->tree, &reader, error);
    policy_objects_label(&config->tree, &root);
    config_mesh_read(&config->tree, &root, &config->fleet,
                     settings.xds_address[0] ? WORKLOADS_ISTIOD : WORKLOADS_WHOLE, change);
    struct access_model model = {&root, change, .fleet = &config->fleet};
    struct json_node workloads = json_read_member(&root, "localWorkloads");
    place_in_mesh(&workloads, change, config);
    bool passed = reader.failed || run_tests(&model, error);

    json_decref(config->fleet.places);
    config->fleet.places = NULL;
    config->fleet.own_name = NULL;
    config_tree_free(&config->tree);
    return json_reader_end(&reader) && passed;
}

static struct pem_text as_pem(const char *name, const struct buffer *text)
{
    return (struct pem_text){name, text->data, text->length};
}

/* Each file is checked alone, so that an empty one cannot hide behind the others. */
static bool append_roots(const char *path, struct buffer *roots, struct error *error)
{
    struct buffer text = {0};
    if (!file_read(path, PEM_MOST_BYTES, &text, error))
        return false;
    struct pem_text pem = as_pem(path, &text);
    STACK_OF(X509) *certificates = NULL;
    error_set(error, "%s: out of memory", path);
    bool good = pem_read_certificates(&pem, &certificates, error) &&
                buffer_append(roots, text.data, text.length) && buffer_append_text(roots, "\n");
    sk_X509_pop_free(certificates, X509_free);
    buffer_free(&text);
    return good;
}

bool config_file_read_roots(const struct config_file *config, struct buffer *roots,
                            struct error *error)
{
    bool good = true;
    for (size_t i = 0; i < config->root_count; i++) {
        struct error cause;
        if (!append_roots(config->root_paths[i], roots, &cause) && good)
            good = error_set(error, "%s: trustRoots[%zu]: %s", config->title, i, cause.text);
    }
    return good;
}

const struct credential *local_workload_read_credential(const struct local_workload *workload,
                                                        const struct buffer *roots,
                                                        struct error *error)
{
    const struct credential *credential = NULL;
    struct buffer chain = {0};
    struct buffer key = {0};
    if (file_read(workload->certificate_path, PEM_MOST_BYTES, &chain, error) &&
        file_read(workload->key_path, PEM_MOST_BYTES, &key, error)) {
        struct pem_text texts[] = {as_pem(workload->certificate_path, &chain),
                                   as_pem(workload->key_path, &key), as_pem("trustRoots", roots)};
        credential = credential_from_pem(&texts[0], &texts[1], &texts[2], error);
    }
    buffer_wipe(&chain); /* it may hold the key too */
    buffer_wipe(&key);
    if (!credential || credential_has_identity(credential, workload->identity))
        return credential;
    error_set(error, "%s: the certificate is for %s, but the workload is %s",
              workload->certificate_path, credential_identity(credential), workload->identity);
    credential_unref(credential);
    return NULL;
}

bool local_workload_audit(const struct local_workload *workload, struct error *error)
{
    if (!workload->credential)
        return true;
    return (credential_audit(workload->credential, clock_wall_ms(), error) ||
            error_prefix(error, "%s", workload->certificate_path)) &&
           key_file_audit(workload->key_path, error);
}

bool config_file_read_credentials(struct config_file *config, struct error *error)
{
    struct buffer roots = {0};
    bool good = config_file_read_roots(config, &roots, error);
    for (size_t i = 0; good && i < config->workload_count; i++) {
        struct local_workload *workload = &config->workloads[i];
        if (!workload->certificate_path)
            continue;
        workload->credential = local_workload_read_credential(workload, &roots, error);
        if (!workload->credential)
            good = error_prefix(error, "%s: %s", config->title, workload->title);
    }
    buffer_free(&roots);
    return good;
}

void config_file_free(struct config_file *config)
{
    for (size_t i = 0; i < config->workload_count; i++) {
        free(config->workloads[i].host);
        name_unref(config->workloads[i].identity);
        credential_unref(config->workloads[i].credential);
    }
    arena_free(&config->arena);
    host_capture_free(&config->capture);
    settings_free(&config->settings);
    config_tree_free(&config->tree);
    fleet_free(&config->fleet);
    json_decref(config->notes);
    *config = (struct config_file){0};
}
