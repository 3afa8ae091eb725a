/* The pods that this daemon serves. For the control thread, but for the last two. */
#pragma once

#include "pod/pod.h"

struct pod_observer {
    void (*on_added)(struct pod *pod);
    /* Must be done with the pod's listeners when it returns. */
    void (*on_removed)(struct pod *pod);
    SLIST_ENTRY(pod_observer) listed;
};
/* Before any pod is added. `observer` stays the caller's, for good. */
void pod_store_observe(struct pod_observer *observer);

/* Serves the pod. A known uid that matches changes nothing; one that does not is replaced. */
bool pod_store_enrol(const struct pod_spec *spec, struct error *error);
/* Serves a pod from pod_new in place of any with its uid, and takes over the caller's reference.
 * It cannot fail, so a reload can open every pod first and then commit. */
void pod_store_add(struct pod *pod);
/* Closes the pod's listeners at once, and its flows after a flush. An unknown uid is harmless. */
void pod_store_remove(const char *uid);

struct pod *pod_store_find(const char *uid);
/* The first pod if `pod` is NULL, else the one after it; NULL at the end. */
struct pod *pod_store_next(const struct pod *pod);

/* For an observer's on_removed: the pod can still be found below, while its flows are flushed. */
void pod_store_linger(struct pod *pod);

/* From any thread: a reference to the first pod, served or lingering, that fits; or NULL. */
struct pod *pod_store_ref_if(bool (*fits)(const struct pod *pod, const void *context),
                             const void *context);
struct pod *pod_store_ref_numbered(uint32_t number);
