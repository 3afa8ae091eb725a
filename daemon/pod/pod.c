#include "pod/pod.h"

#include "base/name.h"
#include "io/netns.h"
#include "pod/pod_listeners.h"
#include "settings/settings.h"

#include <fcntl.h>
#include <unistd.h>

/* With no listeners, in the daemon's own namespace. NULL when out of memory. */
static struct pod *allocate(const struct pod_spec *spec)
{
    static unsigned next_home;
    struct pod *pod = calloc(1, sizeof *pod);
    if (!pod)
        return NULL;
    pod->references = 1;
    pod->place = PLACE_OWN;
    /* In turns: nothing is known yet of how busy the pod will be. */
    pod->home = workers_count() > 0 ? worker_at(next_home++ % workers_count()) : NULL;
    for (size_t i = 0; i < LISTENER_COUNT; i++)
        pod->listeners[i] = -1;
    pod->uid = name_intern(spec->uid);
    pod->name = name_intern(spec->name);
    pod->namespace = name_intern(spec->namespace);
    pod->service_account = name_intern(spec->service_account);
    pod->certificate_key = spec->certificate_key ? name_intern(spec->certificate_key) : NULL;
    pod->is_self = spec->is_self;
    pod->place.mark = spec->is_self ? 0 : settings.packet_mark;
    pod->place.share = share_new();
    if (pod->place.share && pod->uid && pod->name && pod->namespace && pod->service_account &&
        (!spec->certificate_key || pod->certificate_key))
        return pod;
    pod_unref(pod);
    return NULL;
}

struct pod *pod_new(const struct pod_spec *spec, struct error *error)
{
    static uint32_t last_number;
    struct pod *pod = allocate(spec);
    if (!pod) {
        error_set(error, "out of memory");
        return NULL;
    }
    pod->place.number = ++last_number;
    pod->has_namespace = spec->namespace_fd >= 0;
    if (pod->has_namespace &&
        (pod->place.namespace_fd = fcntl(spec->namespace_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        error_set(error, "cannot keep the pod's namespace: %s", strerror(errno));
    else if (pod_open_listeners(pod, spec, error))
        return pod;
    pod_unref(pod);
    return NULL;
}

struct pod *pod_new_copy(const struct pod *original)
{
    struct pod_spec spec = POD_NAMES(original);
    spec.certificate_key = original->certificate_key;
    spec.is_self = original->is_self;
    struct pod *pod = allocate(&spec);
    if (!pod)
        return NULL;
    pod->is_copy = true;
    pod->place.number = original->place.number;
    pod->has_namespace = original->has_namespace;
    pod->shares_listeners = original->shares_listeners;
    pod->keeps_source = original->keeps_source;
    for (size_t i = 0; i < LISTENER_COUNT; i++)
        share_adopt(pod->place.share, pod->listeners[i] = original->listeners[i]);
    return pod;
}

void pod_spec_close(struct pod_spec *spec)
{
    for (size_t i = 0; i < LISTENER_COUNT; i++)
        if (spec->listeners[i] > 0)
            close(spec->listeners[i]);
    memset(spec->listeners, 0, sizeof spec->listeners);
}

bool pod_matches(const struct pod *pod, const struct pod_spec *spec)
{
    bool same_key = pod->certificate_key && spec->certificate_key
                        ? strcmp(pod->certificate_key, spec->certificate_key) == 0
                        : pod->certificate_key == spec->certificate_key;
    return same_key && strcmp(pod->uid, spec->uid) == 0 && strcmp(pod->name, spec->name) == 0 &&
           strcmp(pod->namespace, spec->namespace) == 0 &&
           strcmp(pod->service_account, spec->service_account) == 0 &&
           pod->is_self == spec->is_self &&
           (spec->namespace_fd < 0 ? pod->place.namespace_fd < 0
                                   : netns_same(pod->place.namespace_fd, spec->namespace_fd));
}

static bool has_own_certificates;

void pods_have_own_certificates(void)
{
    has_own_certificates = true;
}

bool pods_share_certificates(void)
{
    return !has_own_certificates;
}

const char *pod_certificate_key(const struct pod *pod, const struct workload *record)
{
    if (pod->certificate_key || has_own_certificates)
        return pod->certificate_key ? pod->certificate_key : pod->uid;
    return record ? record->labels.identity : NULL;
}

void pod_close_listeners(struct pod *pod)
{
    for (size_t i = 0; i < LISTENER_COUNT; i++) {
        share_close(pod->listeners[i]);
        pod->listeners[i] = -1;
    }
}

struct pod *pod_ref(struct pod *pod)
{
    atomic_fetch_add(&pod->references, 1);
    return pod;
}

void pod_unref(struct pod *pod)
{
    if (!pod || atomic_fetch_sub(&pod->references, 1) != 1)
        return;
    pod_close_listeners(pod);
    share_close(pod->place.namespace_fd);
    share_free(pod->place.share);
    name_unref(pod->uid);
    name_unref(pod->name);
    name_unref(pod->namespace);
    name_unref(pod->service_account);
    name_unref(pod->certificate_key);
    free(pod);
}
