/* What `hboned status` shows and `hboned doctor` judges. For the control thread. */
#pragma once

#include <jansson.h>

enum {
    STATUS_MOST_LISTED =
        10000 /* workers describe their own flows, and carry no traffic meanwhile */
};

/* Counts all tunnels and flows, and lists `limit` of each. `pod` is NAME or NAMESPACE/NAME, or ""
 * for all. NULL when out of memory. */
json_t *status_json(const char *pod, size_t limit);
