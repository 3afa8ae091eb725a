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

/* Of a host of a fleet. */
enum host_state {
    HOST_ENROLLED,  /* its plaintext is refused by the others that are */
    HOST_ENROLLING, /* it is reached through tunnels, but plaintext is taken too, and goes on */
    HOST_PLAIN,     /* it is reached in plaintext, and need have no daemon */
    HOST_LOCKED,    /* nothing passes, either way */
};

struct cidr_list {
    const struct cidr *ranges;
    size_t count;
};

struct host_place {
    struct port_set inbound;
    struct port_set exempt; /* SSH's is always among them */
    bool lists_inbound;     /* "inboundPorts" is there, if only as an empty list */
    bool lists_outbound;    /* likewise "outboundRanges" */
    bool captures_dns;
    struct cidr outbound[HOST_MOST_RANGES];
    size_t outbound_count;

    bool is_of_fleet; /* then the rest is set. The lists are the fleet's */
    enum host_state state;
    struct cidr_list spared; /* the hosts with which plaintext is still in order */
    struct cidr_list locked;
};

/* From malloc. NULL only after a fault, which the node's reader has. */
struct host_place *host_place_read(struct json_node node, const struct settings *options);
