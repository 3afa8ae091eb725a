#include "pod/pod_store.h"

#include "log/log.h"
#include "settings/settings.h"
#include <pthread.h>

enum {
    LINGER_MARGIN_MS = 200
};

/* A node has a few hundred pods at most, and no search is made for each byte or each flow. */
static TAILQ_HEAD(, pod) pods = TAILQ_HEAD_INITIALIZER(pods);
static TAILQ_HEAD(, pod) lingering = TAILQ_HEAD_INITIALIZER(lingering); /* oldest first */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for changes, and for other threads */
static struct pod *leaving; /* while the observers hear of its removal */
static ev_timer linger_timer;
static SLIST_HEAD(, pod_observer) observers;

void pod_store_observe(struct pod_observer *observer)
{
    SLIST_INSERT_HEAD(&observers, observer, listed);
}

static void log_pod(const struct pod *pod, const char *message)
{
    if (!pod->is_copy)
        LOG_FIELDS(LOG_INFO, LOG_INPOD, message, LOG_TEXT("uid", pod->uid),
                   LOG_TEXT("name", pod->name), LOG_TEXT("namespace", pod->namespace));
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
    pthread_mutex_lock(&lock);
    TAILQ_INSERT_TAIL(&pods, pod, stored);
    pthread_mutex_unlock(&lock);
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
    pthread_mutex_lock(&lock);
    TAILQ_REMOVE(&pods, pod, stored);
    leaving = pod;
    pthread_mutex_unlock(&lock);
    atomic_store(&pod->removed, true);
    const struct pod_observer *observer = NULL;
    SLIST_FOREACH (observer, &observers, listed)
        observer->on_removed(pod);
    pthread_mutex_lock(&lock);
    leaving = NULL;
    pthread_mutex_unlock(&lock);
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

static void on_linger_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct pod *pod = NULL;
    while ((pod = TAILQ_FIRST(&lingering)) && pod->lingers_until_ms <= worker_now_ms()) {
        pthread_mutex_lock(&lock);
        TAILQ_REMOVE(&lingering, pod, stored);
        pthread_mutex_unlock(&lock);
        pod_unref(pod);
    }
    if (pod)
        worker_start_timer(timer, pod->lingers_until_ms - worker_now_ms());
}

void pod_store_linger(struct pod *pod)
{
    assert(pod == leaving);
    pod_ref(pod);
    pod->lingers_until_ms = worker_now_ms() + settings.pod_flush_deadline_ms + LINGER_MARGIN_MS;
    pthread_mutex_lock(&lock);
    TAILQ_INSERT_TAIL(&lingering, pod, stored);
    pthread_mutex_unlock(&lock);
    ev_set_cb(&linger_timer, on_linger_timer);
    worker_start_timer(&linger_timer, 0);
}

struct pod *pod_store_ref_if(bool (*fits)(const struct pod *pod, const void *context),
                             const void *context)
{
    pthread_mutex_lock(&lock);
    struct pod *found = leaving && fits(leaving, context) ? leaving : NULL;
    struct pod *lists[] = {TAILQ_FIRST(&pods), TAILQ_FIRST(&lingering)};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        for (struct pod *pod = lists[i]; pod && !found; pod = TAILQ_NEXT(pod, stored))
            found = fits(pod, context) ? pod : NULL;
    if (found)
        pod_ref(found);
    pthread_mutex_unlock(&lock);
    return found;
}

static bool has_number(const struct pod *pod, const void *number)
{
    return pod->place.number == *(const uint32_t *)number;
}

struct pod *pod_store_ref_numbered(uint32_t number)
{
    return pod_store_ref_if(has_number, &number);
}
