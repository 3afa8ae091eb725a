/* The istio_dns_* and istio_on_demand_dns_total series. Workers count; any workload may be NULL. */
#pragma once

#include "telemetry/series.h"

struct dns_series;

/* Counts a query to a pod's DNS proxy. Never NULL. Every one ends in dns_metrics_close. */
struct dns_series *dns_metrics_open(const struct workload *source, uint16_t type, bool over_tcp);
/* Counts the end of an exchange with the name servers. */
void dns_metrics_forwarded(struct dns_series *series, bool failed, int64_t duration_us);
void dns_metrics_close(struct dns_series *series);

/* Counts a connection to an endpoint that has only a hostname. */
void dns_metrics_on_demand(const struct workload *source, const struct workload *destination,
                           const char *hostname);

extern const struct series_family dns_families[];
