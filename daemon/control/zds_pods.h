/* The pods that istio-cni has named: served, pending, or due to be swept. For control/zds.c. */
#pragma once

#include "control/zds.h"

/* `on_change` runs when zds_pods_block_readiness may have changed by the passing of time. */
void zds_pods_init(void (*on_change)(void));

/* Every served pod must be named again before the snapshot ends. False when out of memory. */
bool zds_pods_begin_snapshot(void);
/* Stops the pods that were not. */
void zds_pods_end_snapshot(void);

/* A pod that cannot be enrolled is pending, and is retried. */
bool zds_pods_add(const struct pod_spec *spec, struct error *error);
void zds_pods_keep(const char *uid);
/* During a snapshot, the pod stops only when that ends. */
void zds_pods_remove(const char *uid);

void zds_pods_forget_pending(void);
/* Whether a pod has been pending for only a short time. */
bool zds_pods_block_readiness(void);
