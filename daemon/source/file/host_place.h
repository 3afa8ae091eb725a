/* The "host" of a local workload, as the file has it. See source/file/host_capture.h. */
#pragma once

#include "settings/settings.h"
#include "json/json_reader.h"

#include <limits.h>

enum {
    PORT_SSH = 22,
    HOST_MOST_PORTS = 256,
    HOST_MOST_RANGES = 256,
};

struct port_set {
    uint8_t bits[(UINT16_MAX + 1) / CHAR_BIT];
};

static inline bool port_set_has(const struct port_set *set, uint16_t port)
{
    return set->bits[port / CHAR_BIT] >> port % CHAR_BIT & 1;
}

static inline void port_set_put(struct port_set *set, uint16_t port, bool present)
{
    if (port_set_has(set, port) != present)
        set->bits[port / CHAR_BIT] ^= (uint8_t)(1U << port % CHAR_BIT);
}

struct host_place {
    struct port_set inbound;
    struct port_set exempt; /* SSH's is always among them */
    bool lists_inbound;     /* "inboundPorts" is there, if only as an empty list */
    bool lists_outbound;    /* likewise "outboundRanges" */
    bool captures_dns;
    struct cidr outbound[HOST_MOST_RANGES];
    size_t outbound_count;
};

/* From malloc. NULL only after a fault, which the node's reader has. */
struct host_place *host_place_read(struct json_node node, const struct settings *options);
