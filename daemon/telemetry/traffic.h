/* The istio_tcp_* series. Each worker counts in its own, so these calls share nothing. */
#pragma once

#include "telemetry/flow_event.h"
#include "telemetry/series.h"

/* When out of memory or past the cap on series, a flow is counted only as overflow. */
void traffic_on_event(const struct flow_event *event);

extern const struct series_family traffic_families[];

/* For a flow that moves to another worker while the control thread waits: on the one, and then on
 * the other, which gets the flow's new `series_bytes`. */
void traffic_leave_worker(struct byte_counts *series_bytes);
struct byte_counts *traffic_join_worker(const struct flow_facts *facts,
                                        const struct byte_counts *series_bytes);
