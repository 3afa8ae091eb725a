#include "telemetry/flow_event.h"

#include "telemetry/access_log.h"
#include "telemetry/traffic.h"

void flow_event_report(const struct flow_event *event)
{
    traffic_on_event(event);
    access_log_on_event(event);
}
