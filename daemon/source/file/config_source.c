/* A load has two halves. Staging does all that can fail and shows nothing to the data path; the
 * commit fails only before its first visible step. */
#include "source/file/config_source.h"

#include "base/file.h"
#include "identity/cert_store.h"
#include "io/file_watch.h"
#include "io/netns.h"
#include "log/log.h"
#include "pod/pod_store.h"
#include "process/lifecycle.h"
#include "settings/settings_load.h"
#include "source/file/bundle_folder.h"
#include "source/file/crl_file.h"
#include "source/file/egress.h"
#include "source/file/warden_link.h"
#include "telemetry/counters.h"
#include "telemetry/labels.h"

#include <malloc.h>

struct staging {
    struct config_file config;
    struct mesh_change change;
    struct file_watch *watch;
    struct staged_pod {
        struct pod_spec spec;
        struct pod *pod; /* NULL if the one that is served stays */
    } * pods;
    size_t pod_count;
    size_t pods_asked_for; /* of the lender */
};

static struct staging first; /* from config_source_load to config_source_start */
/* The one that is under way. It outlasts a turn of the loop only while the lender is asked. */
static struct {
    struct staging staging;
    void (*on_over)(bool is_applied); /* or NULL */
    bool is_outdated;                 /* the file is to be read, or read again */
} reload;
static struct config_file serving;
static struct file_watch *serving_watch;
static pod_lender *lender;
static const struct issuer *issuer;

static void discard(struct staging *staging)
{
    for (size_t i = 0; i < staging->pod_count; i++) {
        pod_spec_close(&staging->pods[i].spec);
        file_close(staging->pods[i].spec.namespace_fd);
        pod_unref(staging->pods[i].pod);
    }
    free(staging->pods);
    file_watch_free(staging->watch);
    mesh_change_discard(&staging->change);
    config_file_free(&staging->config);
    *staging = (struct staging){0};
    malloc_trim(0); /* a parsed file is many times the size of the mesh that it gives */
}

static const struct local_workload *find_workload(const struct config_file *config, const char *uid)
{
    for (size_t i = 0; i < config->workload_count; i++)
        if (strcmp(config->workloads[i].uid, uid) == 0)
            return &config->workloads[i];
    return NULL;
}

/* The key is in the store already, so this cannot run out of memory. */
static void publish_credential(const struct local_workload *workload)
{
    struct error fault;
    if (!local_workload_audit(workload, &fault))
        LOG_FIELDS(LOG_WARN, LOG_CONFIG, "faulty certificate", LOG_TEXT("workload", workload->uid),
                   LOG_TEXT("error", fault.text));
    cert_store_put(workload->uid, workload->credential);
}

static void refresh_credential(struct local_workload *workload, const struct buffer *roots)
{
    struct error error;
    const struct credential *fresh = local_workload_read_credential(workload, roots, &error);
    bool was_read = fresh;
    if (!was_read) {
        counters[COUNTER_CERTIFICATE_FAILURES]++;
        LOG_FIELDS(LOG_WARN, LOG_CONFIG, "keeping the old certificate",
                   LOG_TEXT("workload", workload->uid), LOG_TEXT("error", error.text));
        /* But not the old roots, of which one may have been withdrawn. */
        fresh = credential_with_roots(workload->credential,
                                      &(struct pem_text){"trustRoots", roots->data, roots->length},
                                      &error);
    }
    if (!fresh || credential_equal(fresh, workload->credential)) {
        credential_unref(fresh);
        return;
    }
    credential_unref(workload->credential);
    workload->credential = fresh;
    publish_credential(workload);
    LOG_FIELDS(LOG_INFO, LOG_CONFIG, was_read ? "certificate updated" : "roots updated",
               LOG_TEXT("workload", workload->uid));
}

/* Deleting or emptying one file of several is a way to withdraw its roots. With none left, it is
 * more likely that their folder is being replaced. */
static void on_files_changed(void *context UNUSED)
{
    struct error error;
    struct buffer roots = {0};
    bool all_read = config_file_read_roots(&serving, &roots, &error);
    bool any_read = roots.length > 0 && !roots.failed;
    if (!all_read) {
        counters[COUNTER_CERTIFICATE_FAILURES]++;
        LOG_FIELDS(LOG_WARN, LOG_CONFIG,
                   any_read ? "a file of roots is unusable, and its roots are no longer trusted"
                            : "keeping the old roots and certificates",
                   LOG_TEXT("error", error.text));
    }
    for (size_t i = 0; any_read && i < serving.workload_count; i++)
        if (serving.workloads[i].certificate_path)
            refresh_credential(&serving.workloads[i], &roots);
    buffer_free(&roots);
}

static bool stage_watch(struct staging *staging, struct error *error)
{
    const struct config_file *config = &staging->config;
    if (config->workload_count == 0 || config->root_count == 0)
        return true;
    const char **paths = calloc(config->root_count + 2 * config->workload_count, sizeof *paths);
    if (!paths)
        return error_set(error, "out of memory");
    size_t count = 0;
    for (size_t i = 0; i < config->root_count; i++)
        paths[count++] = config->root_paths[i];
    for (size_t i = 0; i < config->workload_count; i++) {
        if (!config->workloads[i].certificate_path)
            continue;
        paths[count++] = config->workloads[i].certificate_path;
        paths[count++] = config->workloads[i].key_path;
    }
    staging->watch = file_watch_new(paths, count, on_files_changed, NULL, error);
    free(paths);
    return staging->watch != NULL;
}

static bool blame_workload(const struct staging *staging, size_t index, struct error *error)
{
    return error_prefix(error, "%s: %s", staging->config.title,
                        staging->config.workloads[index].title);
}

static bool open_namespaces(struct staging *staging, bool may_be_missing, struct error *error)
{
    staging->pods = calloc(staging->config.workload_count + 1, sizeof *staging->pods);
    if (!staging->pods)
        return error_set(error, "out of memory");
    for (size_t i = 0; i < staging->config.workload_count; i++) {
        const struct local_workload *workload = &staging->config.workloads[i];
        const char *path = workload->namespace_path;
        int fd = path ? netns_open(path, error) : -1;
        staging->pods[staging->pod_count++].spec = (struct pod_spec){
            .uid = workload->uid,
            .name = workload->name,
            .namespace = workload->namespace,
            .service_account = workload->service_account,
            .certificate_key = workload->certificate_key,
            .namespace_fd = fd,
        };
        if (!path)
            continue;
        if (fd < 0 && may_be_missing && errno == ENOENT) {
            LOG_FIELDS(LOG_WARN, LOG_CONFIG, "network namespace does not exist yet",
                       LOG_TEXT("path", path));
            continue;
        }
        if (fd < 0)
            return blame_workload(staging, i, error);
        /* The two would share their ports, and each would carry traffic under the wrong name. */
        for (size_t other = 0; other < i; other++) {
            if (netns_same(fd, staging->pods[other].spec.namespace_fd)) {
                error_set(error, "localWorkloads[%zu] has the same network namespace", other);
                return blame_workload(staging, i, error);
            }
        }
    }
    return true;
}

static bool is_served(const struct pod_spec *spec)
{
    const struct pod *served = pod_store_find(spec->uid);
    return served && pod_matches(served, spec);
}

/* Asks for the listeners of each new pod in turn. False says that `resume` will run later, and must
 * call this again. */
static bool borrow_listeners(struct staging *staging, void (*resume)(void))
{
    while (staging->pods_asked_for < staging->pod_count) {
        struct pod_spec *spec = &staging->pods[staging->pods_asked_for++].spec;
        if (!is_served(spec) && lender(spec, resume))
            return false;
    }
    return true;
}

static bool open_pods(struct staging *staging, struct error *error)
{
    for (size_t i = 0; i < staging->pod_count; i++) {
        struct pod_spec *spec = &staging->pods[i].spec;
        if (is_served(spec))
            continue;
        if (!staging->config.workloads[i].host && !socket_may_enter_namespaces(error))
            return blame_workload(staging, i, error);
        staging->pods[i].pod = pod_new(spec, error);
        pod_spec_close(spec);
        if (!staging->pods[i].pod)
            return blame_workload(staging, i, error);
    }
    return true;
}

/* Whether the certificate of the one, which may be NULL, serves the other too. */
static bool has_same_source(const struct local_workload *one, const struct local_workload *other)
{
    if (!one || !other || one->certificate_path || other->certificate_path)
        return one && other && one->certificate_path && other->certificate_path;
    return one->identity == other->identity &&
           strcmp(one->service_account, other->service_account) == 0;
}

/* Takes out of the stores what `serving` has and `next` has not. */
static void remove_workloads(const struct config_file *next)
{
    for (size_t i = 0; i < serving.workload_count; i++) {
        const struct local_workload *workload = &serving.workloads[i];
        const struct local_workload *after = find_workload(next, workload->uid);
        if (!after)
            pod_store_remove(workload->uid);
        if (has_same_source(workload, after))
            continue;
        if (!workload->certificate_path)
            issuer->forget(workload->certificate_key);
        /* From files to an issuer, the old certificate serves until the new one comes. */
        else if (!after || after->identity != workload->identity ||
                 after->certificate_key != after->uid)
            cert_store_remove(workload->certificate_key);
    }
}

/* So that no put runs out of memory later. Without `reserve`, it undoes that. */
static bool reserve_certificate_keys(const struct config_file *config, bool reserve,
                                     struct error *error)
{
    for (size_t i = 0; i < config->workload_count; i++) {
        const struct local_workload *workload = &config->workloads[i];
        if (!workload->certificate_path || find_workload(&serving, workload->uid))
            continue;
        if (!reserve)
            cert_store_remove(workload->uid);
        else if (!cert_store_set_pending(workload->uid))
            return error_set(error, "out of memory");
    }
    return true;
}

static void provide_certificate(const struct local_workload *workload)
{
    const struct local_workload *before = find_workload(&serving, workload->uid);
    bool is_provided = has_same_source(before, workload);
    if (workload->certificate_path &&
        !(is_provided && credential_equal(before->credential, workload->credential)))
        publish_credential(workload);
    else if (!is_provided)
        issuer->want(&(struct subject){workload->certificate_key, workload->identity,
                                       workload->name, workload->namespace,
                                       workload->service_account, ""});
}

/* On success, `staging` is left with what was being served. */
static bool commit(struct staging *staging, struct error *error)
{
    struct config_file next = staging->config;
    if (!reserve_certificate_keys(&next, true, error) ||
        !mesh_replace_local(&staging->change, error)) {
        reserve_certificate_keys(&next, false, error);
        return false;
    }
    /* Nothing can fail from here on. At the start, the file's settings have become the daemon's. */
    egress_apply(staging == &first ? &settings : &next.settings);
    for (size_t i = 0; i < next.workload_count; i++)
        if (staging->pods[i].pod)
            pod_store_remove(
                next.workloads[i].uid); /* before its key stands for another identity */
    remove_workloads(&next);
    for (size_t i = 0; i < next.workload_count; i++) {
        provide_certificate(&next.workloads[i]);
        if (staging->pods[i].pod)
            pod_store_add(staging->pods[i].pod);
        staging->pods[i].pod = NULL;
    }
    struct file_watch *watch = staging->watch;
    staging->config = serving;
    staging->watch = serving_watch;
    serving = next;
    serving_watch = watch;
    return true;
}

/* The rules go first. What they newly capture meanwhile is treated as it was without them. */
static bool commit_with_rules(struct staging *staging, struct error *error)
{
    bool at_start = staging == &first;
    bool committed =
        warden_link_apply(staging->config.digest, at_start, error) && commit(staging, error);
    warden_link_settle(committed, at_start);
    return committed;
}

static bool stage_mesh(struct staging *staging, struct error *error)
{
    struct config_file *config = &staging->config;
    if (!config_file_has_place(config, error) ||
        !config_file_read_mesh(config, &staging->change, error))
        return false;
    for (size_t i = 0; i < json_array_size(config->notes); i++)
        LOG_FIELDS(LOG_WARN, LOG_CONFIG, "doubtful configuration",
                   LOG_TEXT("note", json_string_value(json_array_get(config->notes, i))));
    return true;
}

/* The certificates are read in the turn that commits them, so that no change to one is missed. */
static bool apply(struct staging *staging, struct error *error)
{
    return stage_watch(staging, error) && config_file_read_credentials(&staging->config, error) &&
           open_pods(staging, error) && commit_with_rules(staging, error);
}

bool config_source_load(const char *path, struct error *error)
{
    if (!config_file_read(path, &first.config, error))
        return false;
    settings = first.config.settings;
    first.config.settings = settings_defaults; /* the text has a new owner */
    return true;
}

static bool check_revocation_file(const char *path, struct error *error)
{
    return crl_file_check(error) || error_prefix(error, "%s: settings.crlPath", path);
}

bool config_source_start(pod_lender *given_lender, const struct issuer *given_issuer,
                         struct error *error)
{
    lender = given_lender;
    issuer = given_issuer;
    bool started = check_revocation_file(first.config.path, error) && stage_mesh(&first, error) &&
                   open_namespaces(&first, false, error) && borrow_listeners(&first, NULL) &&
                   apply(&first, error);
    discard(&first);
    return started;
}

static bool stage_reload(struct staging *staging, struct error *error)
{
    if (!config_file_read(serving.path, &staging->config, error))
        return false;
    if (!settings_check_reload(&settings, &staging->config.settings, error))
        return error_prefix(error, "%s", serving.path);
    return stage_mesh(staging, error) && open_namespaces(staging, false, error);
}

static bool apply_reload(struct staging *staging, struct error *error)
{
    if (lifecycle_stage() > LIFECYCLE_SERVING)
        return error_set(error, "the daemon is stopping");
    if (!apply(staging, error))
        return false;
    settings.registry_only = serving.settings.registry_only;
    settings.outbound_dry_run = serving.settings.outbound_dry_run;
    settings.log_filter = serving.settings.log_filter;
    return log_replace_filter(settings.log_filter, error);
}

static void end_reload(bool is_applied, const struct error *error)
{
    void (*on_over)(bool) = reload.on_over;
    reload.on_over = NULL;
    discard(&reload.staging);
    on_over(is_applied);
    if (is_applied)
        LOG_FIELDS(LOG_INFO, LOG_CONFIG, "configuration reloaded", LOG_TEXT("file", serving.path),
                   LOG_NUMBER("pods", serving.workload_count));
    else
        LOG_FIELDS(LOG_ERROR, LOG_CONFIG, "reload refused; the old configuration stays",
                   LOG_TEXT("error", error->text));
}

static void continue_reload(void)
{
    struct error error;
    while (borrow_listeners(&reload.staging, continue_reload)) {
        if (!reload.is_outdated) {
            end_reload(apply_reload(&reload.staging, &error), &error);
            return;
        }
        reload.is_outdated = false;
        discard(&reload.staging);
        if (!stage_reload(&reload.staging, &error)) {
            end_reload(false, &error);
            return;
        }
    }
}

void config_source_reload(void (*on_over)(bool is_applied))
{
    bool is_under_way = reload.on_over;
    reload.on_over = on_over;
    reload.is_outdated = true;
    if (!is_under_way)
        continue_reload();
}

const char *config_source_key_path(const char *uid)
{
    const struct local_workload *workload = find_workload(&serving, uid);
    return workload ? workload->key_path : NULL;
}

/* Settings that other modules judge when they start. */
static bool check_delegated_settings(const char *path, struct error *error)
{
    if (!labels_drop(settings.metrics_dropped_labels, error))
        return error_prefix(error, "%s: settings.metricsDroppedLabels", path);
    return check_revocation_file(path, error) &&
           (bundle_folder_check(error) || error_prefix(error, "%s", path));
}

bool config_source_check(bool audit, struct error *error)
{
    bool good = check_delegated_settings(first.config.path, error) && stage_mesh(&first, error) &&
                config_file_read_credentials(&first.config, error) &&
                open_namespaces(&first, true, error);
    for (size_t i = 0; good && audit && i < first.config.workload_count; i++)
        good = local_workload_audit(&first.config.workloads[i], error) ||
               blame_workload(&first, i, error);
    discard(&first);
    return good;
}

bool config_source_load_mesh(struct error *error)
{
    bool good = config_file_read_mesh(&first.config, &first.change, error) &&
                mesh_replace_local(&first.change, error);
    egress_apply(&settings);
    serving = first.config;
    first.config = (struct config_file){0};
    discard(&first);
    return good;
}

static bool is_record_of(const struct local_workload *local, const struct workload *workload)
{
    return strcmp(workload->labels.name, local->name) == 0 &&
           workload->labels.identity == local->identity &&
           (!settings.node_name[0] || strcmp(workload->node, settings.node_name) == 0);
}

bool config_source_serves(const struct workload *workload)
{
    for (size_t i = 0; i < serving.workload_count; i++)
        if (is_record_of(&serving.workloads[i], workload))
            return true;
    return false;
}

const struct host_capture *config_source_own_capture(void)
{
    return serving.host ? &serving.capture : NULL;
}

const struct host_capture *config_source_host_capture(const struct workload *workload)
{
    return serving.host && is_record_of(serving.host, workload) ? &serving.capture : NULL;
}

const struct config_file *config_source_file(void)
{
    return serving.path ? &serving : NULL;
}

void config_source_swap_copy(struct config_file *copy)
{
    struct config_file former = serving;
    serving = *copy;
    *copy = former;
}
