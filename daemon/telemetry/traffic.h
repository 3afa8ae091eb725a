/* The istio_tcp_* series. Each worker counts in its own, so these calls share nothing. */
#pragma once

#include "telemetry/flow_event.h"
#include "telemetry/series.h"

/* When out of memory or past the cap on series, a flow is counted only as overflow. */
void traffic_on_event(const struct flow_event *event);

extern const struct series_family traffic_families[];
