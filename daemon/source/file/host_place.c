#include "source/file/host_place.h"

#include "mesh/route/route.h"

/* `count` ports are in `out` already. */
static void read_ports(struct json_node list, const struct port_set *barred, size_t count,
                       struct port_set *out)
{
    JSON_READ_ELEMENTS (element, &list) {
        uint16_t port = (uint16_t)json_read_integer(element, 1, UINT16_MAX, 0);
        if (port == 0)
            json_read_fail(element, "must be a port");
        else if (port == PORT_OUTBOUND || port == PORT_PLAINTEXT || port == PORT_HBONE)
            json_read_fail(element, "%u is one of the proxy's own ports", port);
        else if (barred && port_set_has(barred, port))
            json_read_fail(element, "%u is never captured: it is SSH's, or in exemptPorts", port);
        else if (port_set_has(out, port))
            continue;
        else if (count++ == HOST_MOST_PORTS)
            json_read_fail(list, "more than the limit of %d ports", HOST_MOST_PORTS);
        else
            port_set_put(out, port, true);
    }
}

struct host_place *host_place_read(struct json_node node, const struct settings *options)
{
    JSON_READ_KEYS(node, "inboundPorts", "exemptPorts", "outboundRanges", "captureDns");
    struct host_place *host = calloc(1, sizeof *host);
    if (!host) {
        json_read_fail(node, "out of memory");
        return NULL;
    }
    struct json_node inbound = json_read_member(&node, "inboundPorts");
    host->lists_inbound = inbound.value != NULL;
    port_set_put(&host->exempt, PORT_SSH, true);
    read_ports(json_read_member(&node, "exemptPorts"), NULL, 1, &host->exempt);
    read_ports(inbound, &host->exempt, 0, &host->inbound);

    struct json_node outbound = json_read_member(&node, "outboundRanges");
    host->lists_outbound = outbound.value != NULL;
    if (json_read_length(outbound) > HOST_MOST_RANGES)
        json_read_fail(outbound, "more than the limit of %d ranges", HOST_MOST_RANGES);
    else
        JSON_READ_ELEMENTS (range, &outbound)
            host->outbound[host->outbound_count++] = json_read_cidr(range);
    struct json_node dns = json_read_member(&node, "captureDns");
    host->captures_dns = json_read_boolean(dns, false);
    /* A stub resolver's own queries are captured too, and must not be sent back to it. */
    if (host->captures_dns && !(options->dns_enabled && options->dns_follows_pod))
        json_read_fail(dns, "needs the settings dnsEnabled and dnsFollowsPod");
    return host;
}
