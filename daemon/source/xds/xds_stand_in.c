#include "source/xds/xds_stand_in.h"

#include "mesh/authz/policy.h"
#include "source/xds/authorization.pb-c.h"
#include "source/xds/workload.pb-c.h"
#include "source/xds/xds_decode.h"

/* A scope that cannot be read is taken to be the namespace. A selector's policy needs no stand-in,
 * since its workloads list it and so wait for it. */
static struct record *for_policy(struct xds_decoder *decoder, struct record_label label,
                                 ProtobufCBinaryData payload)
{
    const Rbac__Policy *wire =
        payload.len > 0 ? xds_decode_message(decoder, &rbac__policy__descriptor, payload) : NULL;
    if (wire && (wire->dry_run || wire->scope == POLICY_SELECTOR))
        return NULL;
    size_t slash = strcspn(label.key, "/");
    struct policy_draft draft = {
        .namespace = arena_printf(&decoder->scratch, "%.*s", (int)slash, label.key),
        .name = label.key + slash + (label.key[slash] == '/'),
        .scope = wire && wire->scope == POLICY_GLOBAL ? POLICY_GLOBAL : POLICY_NAMESPACE,
        .deny = true,
    };
    policy_open(&draft, (struct policy_term){.kind = TERM_RULE});
    return policy_new(label, &draft, decoder->error);
}

static struct record *for_workload(struct xds_decoder *decoder, struct record_label label,
                                   const Wds__Workload *wire)
{
    bool is_plain = wire->protocol == 0 && !wire->waypoint;
    struct ip *ips = arena_allocate(&decoder->scratch, wire->n_ips, sizeof *ips);
    if (!ips || is_plain || wire->network_mode == 1) /* a host's addresses are not its own */
        return NULL;
    struct workload_draft draft = {.network = xds_decode_text(decoder, wire->network),
                                   .ips = ips,
                                   .hbone = true,
                                   .is_stand_in = true};
    for (size_t i = 0; i < wire->n_ips && draft.ip_count < WORKLOAD_MOST_IPS; i++)
        draft.ip_count += ip_from_bytes(wire->ips[i].data, wire->ips[i].len, &ips[draft.ip_count]);
    return xds_is_text(wire->network) ? workload_new(label, &draft, decoder->error) : NULL;
}

static struct record *for_service(struct xds_decoder *decoder, struct record_label label,
                                  const Wds__Service *wire)
{
    bool is_plain = wire->balancing && wire->balancing->mode == BALANCE_PASSTHROUGH &&
                    !wire->waypoint && wire->n_weighted_waypoints == 0;
    struct service_address *addresses =
        arena_allocate(&decoder->scratch, wire->n_addresses, sizeof *addresses);
    if (!addresses || is_plain)
        return NULL;
    /* In this mode it takes no workload's address. */
    struct service draft = {
        .addresses = addresses, .balancing.mode = BALANCE_PASSTHROUGH, .is_stand_in = true};
    for (size_t i = 0; i < wire->n_addresses; i++) {
        const Wds__Range *range = wire->addresses[i];
        struct service_address *next = &addresses[draft.address_count];
        bool has_length = range->prefix_case == WDS__RANGE__PREFIX_LENGTH;
        next->network = xds_decode_text(decoder, range->network);
        draft.address_count +=
            xds_is_text(range->network) &&
            xds_read_range(range->ip, has_length ? range->length : (uint32_t)(8 * range->ip.len),
                           &next->range);
    }
    return service_new(label, &draft, decoder->error);
}

static struct record *for_address(struct xds_decoder *decoder, struct record_label label,
                                  ProtobufCBinaryData payload)
{
    const Wds__Address *wire = xds_decode_message(decoder, &wds__address__descriptor, payload);
    if (wire && wire->kind_case == WDS__ADDRESS__KIND_WORKLOAD)
        return for_workload(decoder, label, wire->workload);
    if (wire && wire->kind_case == WDS__ADDRESS__KIND_SERVICE)
        return for_service(decoder, label, wire->service);
    return NULL;
}

struct record *xds_stand_in(enum xds_type type, const char *name, ProtobufCBinaryData payload)
{
    struct error ignored;
    struct xds_decoder decoder = {.error = &ignored, .scratch.is_scratch = true};
    /* With no version, the resource is sent again after a reconnect. */
    struct record_label label = {ORIGIN_XDS, name, ""};
    struct record *record =
        (type == XDS_ADDRESS ? for_address : for_policy)(&decoder, label, payload);
    decoder.failed = false; /* only want of memory spoils a stand-in */
    return xds_decode_finish(&decoder, record);
}
