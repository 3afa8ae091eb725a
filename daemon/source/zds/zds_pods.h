/* The pods that istio-cni has named: served, pending, or due to be swept. For source/zds/zds.c. */
#pragma once

#include "source/zds/zds.h"

void zds_pods_init(void);
/* Call after every change. Readiness waits for a snapshot, and a short time for a pending pod. */
void zds_pods_set_synced(bool is_synced);

/* Every served pod must be named again before the snapshot ends. False when out of memory. */
bool zds_pods_begin_snapshot(void);
/* Stops the pods that were not. */
void zds_pods_end_snapshot(void);

/* A pod that cannot be enrolled is pending, and is retried. It then takes spec->listeners. */
bool zds_pods_add(struct pod_spec *spec, struct error *error);
void zds_pods_keep(const char *uid);
/* During a snapshot, the pod stops only when that ends. */
void zds_pods_remove(const char *uid);

void zds_pods_forget_pending(void);
