/* The sockets that HTTP clients and the tools connect to. The keeper opens and holds them, and a
 * carrier serves them. */
#pragma once

#include "base/error.h"
#include "io/descriptors.h"

enum admin_port {
    ADMIN_PORT_TOOLS,
    ADMIN_PORT_READINESS,
    ADMIN_PORT_STATS,
    ADMIN_PORT_ADMIN,
    ADMIN_PORT_COUNT,
};

/* The numbers of each one's listeners in a list of descriptors. "localhost" has two. */
struct admin_ports {
    uint32_t numbers[ADMIN_PORT_COUNT][2];
};

/* With `share`, another daemon of this user may listen on the same ports. */
bool admin_ports_open(bool share, struct error *error);
struct admin_ports admin_ports_list(struct descriptors *list);
