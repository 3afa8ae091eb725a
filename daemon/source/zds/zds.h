/* The ZDS client, by which istio-cni says which pods to serve. For the control thread. */
#pragma once

#include "pod/pod.h"

/* For the workload_manager_* metrics. */
struct zds_statistics {
    uint64_t started;
    uint64_t stopped;
    uint64_t pending;
};
extern struct zds_statistics zds_statistics;

/* Checks the settings. From now on BLOCKER_PODS is kept up to date. */
bool zds_prepare(pod_lender *lender, struct error *error);
/* Connects, and reconnects until zds_stop. */
void zds_start(void);
/* Hangs up and forgets the pending pods. Served pods stay. */
void zds_stop(void);
/* Hangs up and dials again, to become istio-cni's latest connection, which gets the new pods. */
void zds_redial(void);

/* Calls `visit` for each pod that could not be enrolled yet. */
void zds_visit_pending(void (*visit)(void *context, const struct pod_spec *spec), void *context);
