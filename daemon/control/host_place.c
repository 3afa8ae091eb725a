#include "control/host_place.h"

#include "mesh/route.h"

#include <stdlib.h>

enum {
    PORT_SSH = 22
};

static bool has_port(const struct port_list *list, uint16_t port)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->ports[i] == port)
            return true;
    }
    return false;
}

static void read_ports(struct json_node list, const struct port_list *barred, struct port_list *out)
{
    JSON_READ_ELEMENTS (element, &list) {
        uint16_t port = (uint16_t)json_read_integer(element, 1, UINT16_MAX, 0);
        if (port == 0)
            json_read_fail(element, "must be a port");
        else if (port == PORT_OUTBOUND || port == PORT_PLAINTEXT || port == PORT_HBONE)
            json_read_fail(element, "%u is one of the proxy's own ports", port);
        else if (barred && has_port(barred, port))
            json_read_fail(element, "%u is never captured: it is SSH's, or in exemptPorts", port);
        else if (has_port(out, port))
            continue;
        else if (out->count == HOST_MOST_PORTS)
            json_read_fail(list, "more than the limit of %d ports", HOST_MOST_PORTS);
        else
            out->ports[out->count++] = port;
    }
}

struct host_place *host_place_read(struct json_node node)
{
    JSON_READ_KEYS(node, "inboundPorts", "exemptPorts");
    struct host_place *host = malloc(sizeof *host);
    if (!host) {
        json_read_fail(node, "out of memory");
        return NULL;
    }
    *host = (struct host_place){.exempt = {{PORT_SSH}, 1}};
    read_ports(json_read_member(&node, "exemptPorts"), NULL, &host->exempt);
    read_ports(json_read_member(&node, "inboundPorts"), &host->exempt, &host->inbound);
    return host;
}
