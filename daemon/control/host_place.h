/* The "host" of a local workload: which of the machine's own traffic is captured. */
#pragma once

#include "base/json_reader.h"

enum {
    HOST_MOST_PORTS = 256
};

struct port_list {
    uint16_t ports[HOST_MOST_PORTS];
    size_t count;
};

struct host_place {
    struct port_list inbound;
    struct port_list exempt; /* SSH's is always among them */
};

/* From malloc. NULL only after a fault, which the node's reader has. */
struct host_place *host_place_read(struct json_node node);
