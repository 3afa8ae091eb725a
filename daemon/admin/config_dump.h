/* The body of /config_dump, as `istioctl ztunnel-config` reads it. For the control thread. */
#pragma once

#include "admin/http_response.h"

/* NULL when out of memory. */
struct http_source *config_dump_new(void);
