/* Workloads and services. Records are immutable once shared, and reference-counted, so a flow can
 * keep one after the mesh has replaced it. Their text fields are names (base/name.h), "" if unset.
 */
#pragma once

#include "base/address.h"

enum workload_type {
    WORKLOAD_DEPLOYMENT,
    WORKLOAD_CRONJOB,
    WORKLOAD_POD,
    WORKLOAD_JOB
};

/* What telemetry says about a workload. */
struct workload_labels {
    const char *name;
    const char *namespace;
    const char *identity; /* spiffe://TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT */
    const char *workload_name;
    const char *canonical_name;
    const char *canonical_revision;
    const char *cluster;
    const char *region;
    const char *zone;
    enum workload_type type;
};

struct workload {
    struct workload_labels labels;
    const char *network;
};

struct service {
    const char *name;
    const char *namespace;
    const char *hostname;
};

/* Records that no mesh holds, for labels that came in baggage or from a predecessor. The text is
 * copied, and NULL counts as "". They return NULL when out of memory. */
const struct workload *workload_from_labels(const struct workload_labels *labels);
const struct service *service_from_labels(const char *name, const char *namespace,
                                          const char *hostname);

/* All four take NULL. */
const struct workload *workload_ref(const struct workload *workload);
void workload_unref(const struct workload *workload);
const struct service *service_ref(const struct service *service);
void service_unref(const struct service *service);
