#include "source/zds/zds_pods.h"

#include "base/arena.h"
#include "base/clock.h"
#include "log/log.h"
#include "pod/pod_store.h"
#include "process/readiness.h"

#include <fcntl.h>
#include <jansson.h>
#include <unistd.h>

enum {
    RETRY_INTERVAL_MS = 1000,
    /* After this long a pending pod no longer holds readiness back, or it would stall a rollout. */
    PATIENCE_MS = 30000,
    PENDING_MOST = 1024,
};

struct pending_pod {
    LIST_ENTRY(pending_pod) link;
    struct pod_spec spec; /* owns its descriptors */
    int64_t since_ms;
    bool blocks_readiness;
    struct arena arena; /* holds this, and the text */
};

struct zds_statistics zds_statistics;
static LIST_HEAD(, pending_pod) pending_pods;
static json_t *unnamed; /* during a snapshot, its keys are the uids that the sweep will stop */
static ev_timer retry_timer;
static bool has_snapshot;

static void log_pending(enum log_level level, const char *message, const struct pod_spec *spec,
                        const struct error *error)
{
    LOG_FIELDS(level, LOG_INPOD, message, LOG_TEXT("uid", spec->uid), LOG_TEXT("name", spec->name),
               LOG_TEXT("namespace", spec->namespace), LOG_TEXT("error", error->text));
}

static bool enrol(const struct pod_spec *spec, struct error *error)
{
    const struct pod *known = pod_store_find(spec->uid);
    if (known && pod_matches(known, spec))
        return true;
    zds_statistics.stopped += known != NULL;
    bool started = pod_store_enrol(spec, error);
    zds_statistics.started += started;
    return started;
}

/* The proxy's own pod is not istio-cni's to stop. */
static bool is_served(const char *uid)
{
    const struct pod *pod = pod_store_find(uid);
    return pod && !pod->is_self;
}

static void stop(const char *uid)
{
    zds_statistics.stopped++;
    pod_store_remove(uid);
}

static void free_pending(struct pending_pod *pending)
{
    LIST_REMOVE(pending, link);
    close(pending->spec.namespace_fd);
    pod_spec_close(&pending->spec);
    arena_free(&pending->arena);
    if (--zds_statistics.pending == 0)
        ev_timer_stop(worker_loop(), &retry_timer);
}

/* Returns when the pod became pending, or the present time if it was not. */
static int64_t drop_pending(const char *uid)
{
    struct pending_pod *pending = LIST_FIRST(&pending_pods);
    while (pending && strcmp(pending->spec.uid, uid) != 0)
        pending = LIST_NEXT(pending, link);
    if (!pending)
        return worker_now_ms();
    int64_t since_ms = pending->since_ms;
    free_pending(pending);
    return since_ms;
}

static bool add_pending(struct pod_spec *spec, int64_t since_ms)
{
    struct arena arena = {.is_scratch = true};
    struct pending_pod *pending = arena_allocate(&arena, 1, sizeof *pending);
    struct pod_spec copy = *spec;
    const char **fields[] = {&copy.uid, &copy.name, &copy.namespace, &copy.service_account};
    for (size_t i = 0; i < ARRAY_LENGTH(fields); i++)
        *fields[i] = arena_printf(&arena, "%s", *fields[i]);
    if (arena.failed || zds_statistics.pending == PENDING_MOST ||
        (copy.namespace_fd = fcntl(spec->namespace_fd, F_DUPFD_CLOEXEC, 0)) < 0) {
        arena_free(&arena);
        return false;
    }
    *pending = (struct pending_pod){.spec = copy, .arena = arena};
    memset(spec->listeners, 0, sizeof spec->listeners); /* kept for the retries */
    pending->since_ms = since_ms;
    pending->blocks_readiness = worker_now_ms() - since_ms < PATIENCE_MS;
    LIST_INSERT_HEAD(&pending_pods, pending, link);
    if (zds_statistics.pending++ == 0)
        ev_timer_again(worker_loop(), &retry_timer);
    return true;
}

static void update_readiness(void)
{
    const struct pending_pod *pending = LIST_FIRST(&pending_pods);
    while (pending && !pending->blocks_readiness)
        pending = LIST_NEXT(pending, link);
    readiness_set(BLOCKER_PODS, !has_snapshot || pending);
}

void zds_pods_set_synced(bool is_synced)
{
    has_snapshot = is_synced;
    update_readiness();
}

static void on_retry(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    for (struct pending_pod *pending = LIST_FIRST(&pending_pods), *next; pending; pending = next) {
        next = LIST_NEXT(pending, link);
        struct error error;
        if (enrol(&pending->spec, &error)) {
            free_pending(pending);
        } else if (pending->blocks_readiness &&
                   worker_now_ms() - pending->since_ms >= PATIENCE_MS) {
            pending->blocks_readiness = false;
            log_pending(LOG_ERROR, "pod is still not served, and no longer holds readiness back",
                        &pending->spec, &error);
        }
    }
    update_readiness();
}

void zds_pods_init(void)
{
    update_readiness();
    ev_timer_init(&retry_timer, on_retry, 0, clock_seconds(RETRY_INTERVAL_MS));
}

bool zds_pods_begin_snapshot(void)
{
    zds_pods_forget_pending();
    json_decref(unnamed);
    unnamed = json_object();
    for (const struct pod *pod = NULL; (pod = pod_store_next(pod));)
        if (!pod->is_self && json_object_set_new_nocheck(unnamed, pod->uid, json_null()) != 0)
            return false;
    return unnamed != NULL;
}

void zds_pods_end_snapshot(void)
{
    const char *uid;
    json_t *nothing;
    json_object_foreach (unnamed, uid, nothing)
        if (is_served(uid))
            stop(uid);
    json_decref(unnamed);
    unnamed = NULL;
}

bool zds_pods_add(struct pod_spec *spec, struct error *error)
{
    zds_pods_keep(spec->uid);
    int64_t since_ms = drop_pending(spec->uid);
    if (enrol(spec, error))
        return true;
    log_pending(LOG_WARN,
                add_pending(spec, since_ms) ? "cannot serve pod, will retry" : "cannot serve pod",
                spec, error);
    return false;
}

void zds_pods_keep(const char *uid)
{
    json_object_del(unnamed, uid);
}

void zds_pods_remove(const char *uid)
{
    drop_pending(uid);
    if (is_served(uid) && (!unnamed || json_object_set_new_nocheck(unnamed, uid, json_null()) != 0))
        stop(uid);
}

void zds_pods_forget_pending(void)
{
    for (struct pending_pod *pending = LIST_FIRST(&pending_pods), *next; pending; pending = next) {
        next = LIST_NEXT(pending, link);
        free_pending(pending);
    }
}

void zds_visit_pending(void (*visit)(void *context, const struct pod_spec *spec), void *context)
{
    const struct pending_pod *pending;
    LIST_FOREACH (pending, &pending_pods, link)
        visit(context, &pending->spec);
}
