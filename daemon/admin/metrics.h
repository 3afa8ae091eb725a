/* Everything that /metrics lists. For the control thread. */
#pragma once

#include "admin/http_response.h"

/* Sets the response's body, in OpenMetrics or in Prometheus's text format. */
void metrics_serve(bool open_metrics, struct http_response *response);
