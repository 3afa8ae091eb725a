/* The stream behind `hboned watch`: the flows that are open, and then every event. */
#pragma once

#include "admin/http_response.h"

/* Makes `response` one that never ends, with the lines of telemetry/watchers.h. */
void watch_serve(struct http_response *response);
