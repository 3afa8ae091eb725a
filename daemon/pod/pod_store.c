#include "pod/pod_store.h"

#include "log/log.h"

/* A node has a few hundred pods at most, and only enrolment searches them. */
static TAILQ_HEAD(, pod) pods = TAILQ_HEAD_INITIALIZER(pods);
static SLIST_HEAD(, pod_observer) observers;

void pod_store_observe(struct pod_observer *observer)
{
    SLIST_INSERT_HEAD(&observers, observer, listed);
}

static void log_pod(const struct pod *pod, const char *message)
{
    LOG_FIELDS(LOG_INFO, LOG_INPOD, message, LOG_TEXT("uid", pod->uid), LOG_TEXT("name", pod->name),
               LOG_TEXT("namespace", pod->namespace));
}

bool pod_store_enrol(const struct pod_spec *spec, struct error *error)
{
    const struct pod *known = pod_store_find(spec->uid);
    if (known && pod_matches(known, spec))
        return true;
    pod_store_remove(spec->uid); /* first, in case it holds the same ports */
    struct pod *pod = pod_new(spec, error);
    if (pod)
        pod_store_add(pod);
    return pod != NULL;
}

void pod_store_add(struct pod *pod)
{
    assert(worker_is_control());
    pod_store_remove(pod->uid);
    TAILQ_INSERT_TAIL(&pods, pod, stored);
    log_pod(pod, "pod added");
    const struct pod_observer *observer = NULL;
    SLIST_FOREACH (observer, &observers, listed)
        observer->on_added(pod);
}

void pod_store_remove(const char *uid)
{
    struct pod *pod = pod_store_find(uid);
    if (!pod)
        return;
    TAILQ_REMOVE(&pods, pod, stored);
    atomic_store(&pod->removed, true);
    const struct pod_observer *observer = NULL;
    SLIST_FOREACH (observer, &observers, listed)
        observer->on_removed(pod);
    pod_close_listeners(pod);
    log_pod(pod, "pod removed");
    pod_unref(pod);
}

struct pod *pod_store_find(const char *uid)
{
    struct pod *pod = TAILQ_FIRST(&pods);
    while (pod && strcmp(pod->uid, uid) != 0)
        pod = TAILQ_NEXT(pod, stored);
    return pod;
}

struct pod *pod_store_next(const struct pod *pod)
{
    return pod ? TAILQ_NEXT(pod, stored) : TAILQ_FIRST(&pods);
}
