/* Counts the connections that a dry-run policy would deny, by policy and workload. */
#pragma once

#include "telemetry/flow_event.h"
#include "telemetry/series.h"

void dry_runs_on_event(const struct flow_event *event);

extern const struct series_family dry_run_families[];
