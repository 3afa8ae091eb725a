/* The node's own state as JSON, for the control thread. All return NULL when out of memory. */
#pragma once

#include <jansson.h>

/* Public parts only. */
json_t *state_json_certificates(void);
/* Each pod, by uid, with its connections. */
json_t *state_json_pods(void);
