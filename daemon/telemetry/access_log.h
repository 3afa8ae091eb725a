/* One line for each flow. */
#pragma once

#include "telemetry/flow_event.h"

void access_log_on_event(const struct flow_event *event);
