#include "source/xds/workload.pb-c.h"
#include "source/xds/xds_decode.h"

static const char *text_or(struct xds_decoder *decoder, ProtobufCBinaryData bytes,
                           const char *fallback)
{
    return bytes.len > 0 ? xds_decode_text(decoder, bytes) : fallback;
}

static const char *const *decode_texts(struct xds_decoder *decoder, const ProtobufCBinaryData *list,
                                       size_t count, size_t *decoded)
{
    const char **texts = arena_allocate(&decoder->scratch, count, sizeof *texts);
    *decoded = texts ? count : 0;
    for (size_t i = 0; i < *decoded; i++)
        texts[i] = xds_decode_text(decoder, list[i]);
    return texts;
}

static struct ip decode_ip(struct xds_decoder *decoder, ProtobufCBinaryData bytes)
{
    struct ip ip = {0};
    if (!ip_from_bytes(bytes.data, bytes.len, &ip))
        xds_decode_fail(decoder, "an IP address has %zu bytes", bytes.len);
    return ip;
}

static uint16_t decode_port(struct xds_decoder *decoder, uint32_t port)
{
    return (uint16_t)xds_decode_number(decoder, "port", port, UINT16_MAX);
}

static struct port_map decode_ports(struct xds_decoder *decoder, Wds__Port *const *ports,
                                    size_t count)
{
    struct port_mapping *mappings = arena_allocate(&decoder->scratch, count, sizeof *mappings);
    for (size_t i = 0; mappings && i < count; i++) {
        mappings[i].service_port = decode_port(decoder, ports[i]->service_port);
        mappings[i].target_port = decode_port(decoder, ports[i]->target_port);
    }
    return (struct port_map){mappings, mappings ? count : 0};
}

static void fill_gateway(struct xds_decoder *decoder, const Wds__Gateway *wire, struct gateway *out)
{
    *out = (struct gateway){.scope = "", .hostname = ""};
    if (wire && wire->kind_case == WDS__GATEWAY__KIND_NAME && wire->name->hostname.len > 0) {
        out->scope = xds_decode_text(decoder, wire->name->namespace_name);
        out->hostname = xds_decode_text(decoder, wire->name->hostname);
    } else if (wire && wire->kind_case == WDS__GATEWAY__KIND_ADDRESS) {
        out->scope = xds_decode_text(decoder, wire->address->network);
        out->ip = decode_ip(decoder, wire->address->ip);
    } else {
        xds_decode_fail(decoder, "a gateway has no destination");
        return;
    }
    out->port = decode_port(decoder, wire->port);
}

static const struct gateway *decode_gateway(struct xds_decoder *decoder, const Wds__Gateway *wire)
{
    struct gateway *gateway = wire ? arena_allocate(&decoder->scratch, 1, sizeof *gateway) : NULL;
    if (gateway)
        fill_gateway(decoder, wire, gateway);
    return gateway;
}

static void decode_memberships(struct xds_decoder *decoder, const Wds__Workload *wire,
                               struct workload_traits *traits)
{
    struct membership *memberships =
        arena_allocate(&decoder->scratch, wire->n_memberships, sizeof *memberships);
    traits->memberships = memberships;
    traits->membership_count = memberships ? wire->n_memberships : 0;
    for (size_t i = 0; i < traits->membership_count; i++) {
        const Wds__Ports *ports = wire->memberships[i]->ports;
        const char *key = xds_decode_text(decoder, wire->memberships[i]->service_key);
        if (!strchr(key, '/') && !decoder->scratch.failed)
            xds_decode_fail(decoder, "the service key \"%.200s\" is not NAMESPACE/HOSTNAME", key);
        memberships[i].service_key = key;
        if (ports)
            memberships[i].ports = decode_ports(decoder, ports->list, ports->n_list);
    }
    memberships_sort(memberships, traits->membership_count);
}

static void decode_traits(struct xds_decoder *decoder, const Wds__Workload *wire,
                          struct workload_traits *traits)
{
    traits->trust_domain = text_or(decoder, wire->trust_domain, "cluster.local");
    traits->service_account = text_or(decoder, wire->service_account, "default");
    traits->hostname = xds_decode_text(decoder, wire->hostname);
    traits->waypoint = decode_gateway(decoder, wire->waypoint);
    traits->network_gateway = decode_gateway(decoder, wire->network_gateway);
    traits->native_tunnel = wire->native_tunnel;
    traits->host_network = xds_decode_number(decoder, "network mode", wire->network_mode, 1);
    const Wds__ApplicationTunnel *tunnel = wire->application_tunnel;
    if (tunnel) {
        bool proxy = xds_decode_number(decoder, "application tunnel", tunnel->protocol, 1);
        traits->application_tunnel = proxy ? APPLICATION_TUNNEL_PROXY : APPLICATION_TUNNEL_PLAIN;
        traits->application_port = decode_port(decoder, tunnel->port);
    }
    decode_memberships(decoder, wire, traits);
}

static struct record *decode_workload(struct xds_decoder *decoder, struct record_label label,
                                      const Wds__Workload *wire)
{
    struct workload_draft draft = {.capacity = wire->capacity ? wire->capacity->value : 1};
    struct workload_labels *labels = &draft.labels;
    label.key = text_or(decoder, wire->uid, label.key);
    labels->name = xds_decode_text(decoder, wire->name);
    labels->namespace = xds_decode_text(decoder, wire->namespace_name);
    labels->workload_name = xds_decode_text(decoder, wire->workload_name);
    labels->canonical_name = xds_decode_text(decoder, wire->canonical_name);
    labels->canonical_revision = xds_decode_text(decoder, wire->canonical_revision);
    labels->cluster = text_or(decoder, wire->cluster, "Kubernetes");
    labels->type = wire->type <= WORKLOAD_JOB ? wire->type : WORKLOAD_DEPLOYMENT;
    if (wire->locality) {
        labels->region = xds_decode_text(decoder, wire->locality->region);
        labels->zone = xds_decode_text(decoder, wire->locality->zone);
        draft.subzone = xds_decode_text(decoder, wire->locality->subzone);
    }
    draft.network = xds_decode_text(decoder, wire->network);
    draft.node = xds_decode_text(decoder, wire->node);
    draft.hbone = xds_decode_number(decoder, "tunnel protocol", wire->protocol, 1);
    draft.unhealthy = xds_decode_number(decoder, "status", wire->status, 1);
    draft.policies = decode_texts(decoder, wire->policies, wire->n_policies, &draft.policy_count);
    decode_traits(decoder, wire, &draft.traits);

    struct ip *ips = arena_allocate(&decoder->scratch, wire->n_ips, sizeof *ips);
    draft.ips = ips;
    draft.ip_count = ips ? wire->n_ips : 0;
    for (size_t i = 0; i < draft.ip_count; i++)
        ips[i] = decode_ip(decoder, wire->ips[i]);
    return decoder->failed ? NULL : workload_new(label, &draft, decoder->error);
}

static struct service_address decode_range(struct xds_decoder *decoder, const Wds__Range *wire)
{
    struct ip ip = decode_ip(decoder, wire->ip);
    struct service_address address = {xds_decode_text(decoder, wire->network), cidr_of_host(&ip)};
    if (wire->prefix_case == WDS__RANGE__PREFIX_LENGTH &&
        !xds_read_range(wire->ip, wire->length, &address.range))
        xds_decode_fail(decoder, "prefix length %u does not suit %s", wire->length,
                        ip_text(&ip).text);
    return address;
}

static struct balancing decode_balancing(struct xds_decoder *decoder, const Wds__Balancing *wire)
{
    struct balancing balancing = {.present = true};
    balancing.mode =
        (uint8_t)xds_decode_number(decoder, "balancing mode", wire->mode, BALANCE_PASSTHROUGH);
    balancing.allow_unhealthy = xds_decode_number(decoder, "health policy", wire->health_policy, 1);
    balancing.scope_count =
        (uint8_t)xds_decode_number(decoder, "a count of routing preferences of",
                                   (uint32_t)wire->n_scopes, BALANCE_MOST_SCOPES);
    for (size_t i = 0; i < balancing.scope_count; i++) {
        if (wire->scopes[i] < SCOPE_REGION || wire->scopes[i] > SCOPE_NETWORK)
            xds_decode_fail(decoder, "routing preference %u is not supported", wire->scopes[i]);
        balancing.scopes[i] = (uint8_t)wire->scopes[i];
    }
    return balancing;
}

static struct record *decode_service(struct xds_decoder *decoder, struct record_label label,
                                     const Wds__Service *wire)
{
    struct service draft = {.canonical = wire->canonical, .namespace_only = wire->visibility == 1};
    draft.name = xds_decode_text(decoder, wire->name);
    draft.namespace = xds_decode_text(decoder, wire->namespace_name);
    draft.hostname = xds_decode_text(decoder, wire->hostname);
    label.key = arena_printf(&decoder->scratch, "%s/%s", draft.namespace, draft.hostname);
    draft.ports = decode_ports(decoder, wire->ports, wire->n_ports);
    draft.alternative_names = decode_texts(
        decoder, wire->alternative_names, wire->n_alternative_names, &draft.alternative_name_count);
    draft.waypoint = decode_gateway(decoder, wire->waypoint);
    draft.families = xds_decode_number(decoder, "IP families", wire->families, FAMILIES_DUAL);
    if (wire->balancing)
        draft.balancing = decode_balancing(decoder, wire->balancing);

    struct service_address *addresses =
        arena_allocate(&decoder->scratch, wire->n_addresses, sizeof *addresses);
    draft.addresses = addresses;
    draft.address_count = addresses ? wire->n_addresses : 0;
    for (size_t i = 0; i < draft.address_count; i++)
        addresses[i] = decode_range(decoder, wire->addresses[i]);

    struct gateway *waypoints =
        arena_allocate(&decoder->scratch, wire->n_weighted_waypoints, sizeof *waypoints);
    draft.weighted_waypoints = waypoints;
    draft.weighted_waypoint_count = waypoints ? wire->n_weighted_waypoints : 0;
    for (size_t i = 0; i < draft.weighted_waypoint_count; i++) {
        fill_gateway(decoder, wire->weighted_waypoints[i]->gateway, &waypoints[i]);
        waypoints[i].weight = wire->weighted_waypoints[i]->weight;
    }
    return decoder->failed ? NULL : service_new(label, &draft, decoder->error);
}

struct record *xds_decode_address(struct record_label label, ProtobufCBinaryData payload,
                                  struct error *error)
{
    struct xds_decoder decoder = {.error = error, .scratch.is_scratch = true};
    const Wds__Address *wire = xds_decode_message(&decoder, &wds__address__descriptor, payload);
    struct record *record = NULL;
    if (wire && wire->kind_case == WDS__ADDRESS__KIND_WORKLOAD)
        record = decode_workload(&decoder, label, wire->workload);
    else if (wire && wire->kind_case == WDS__ADDRESS__KIND_SERVICE)
        record = decode_service(&decoder, label, wire->service);
    else if (wire)
        xds_decode_fail(&decoder, "neither a workload nor a service");
    return xds_decode_finish(&decoder, record);
}
