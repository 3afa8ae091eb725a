#include "telemetry/flow_event.h"

#include "telemetry/access_log.h"
#include "telemetry/dry_runs.h"
#include "telemetry/traffic.h"
#include "telemetry/watchers.h"

void flow_event_report(const struct flow_event *event)
{
    traffic_on_event(event);
    dry_runs_on_event(event);
    access_log_on_event(event);
    watchers_on_event(event);
}
