#include "handover/saved_flow.h"

#include "base/name.h"

/* The flow outlives its message, so text is not copied. protobuf-c takes NULL for "". */
static SavedWorkload *save_workload(const struct workload *workload, struct arena *arena)
{
    SavedWorkload *saved = workload ? arena_message(arena, &saved_workload__descriptor) : NULL;
    if (!saved)
        return NULL;
    const struct workload_labels *labels = &workload->labels;
    saved->name = (char *)labels->name;
    saved->namespace_name = (char *)labels->namespace;
    saved->identity = (char *)labels->identity;
    saved->workload_name = (char *)labels->workload_name;
    saved->canonical_name = (char *)labels->canonical_name;
    saved->canonical_revision = (char *)labels->canonical_revision;
    saved->cluster = (char *)labels->cluster;
    saved->region = (char *)labels->region;
    saved->zone = (char *)labels->zone;
    saved->type = labels->type;
    return saved;
}

static SavedService *save_service(const struct service *service, struct arena *arena)
{
    SavedService *saved = service ? arena_message(arena, &saved_service__descriptor) : NULL;
    if (saved) {
        saved->name = (char *)service->name;
        saved->namespace_name = (char *)service->namespace;
        saved->hostname = (char *)service->hostname;
    }
    return saved;
}

static SavedLeg *save_leg(const struct leg *leg, const struct leg *sink, struct arena *arena,
                          struct descriptors *descriptors, struct cargo *cargo)
{
    SavedLeg *saved =
        leg && leg->watcher.fd >= 0 ? arena_message(arena, &saved_leg__descriptor) : NULL;
    if (saved) {
        saved->descriptor_number = descriptors_add(descriptors, leg->watcher.fd);
        if (cargo && leg->pending.length > 0)
            saved->queue_number = cargo_list(cargo, &leg->pending);
        if (saved->queue_number == 0)
            saved->pending = arena_copy_queue(arena, &leg->pending);
        /* The format has no word for that wait, and the next read finds out again. */
        saved->reading =
            leg->reading == READ_PAUSED && sink && sink->awaits_room ? READ_OPEN : leg->reading;
        saved->writing = leg->writing;
        saved->failure = leg->failure;
    }
    return saved;
}

SavedFlow *flow_save(const struct flow *flow, uint32_t tunnel_number, struct arena *arena,
                     struct descriptors *descriptors, struct cargo *cargo)
{
    const struct relay *relay = &flow->relay;
    const struct flow_facts *facts = &flow->facts;
    SavedFlow *saved = arena_message(arena, &saved_flow__descriptor);
    if (!saved)
        return NULL;
    saved->local = save_leg(&relay->local, relay->remote, arena, descriptors, cargo);
    saved->remote = save_leg(relay->remote, &relay->local, arena, descriptors, cargo);
    saved->has_stream = relay->stream != NULL;
    saved->tunnel_number = tunnel_number;
    saved->stream_id = tunnel_number ? stream_id(relay->stream) : 0;
    saved->state = relay->state;
    saved->has_failed = relay->reason != REASON_NONE;
    saved->cause = relay->cause;
    saved->sent = relay->bytes.sent;
    saved->received = relay->bytes.received;
    saved->age_ms = worker_now_ms() - facts->start_ms;
    saved->inbound = facts->inbound;
    saved->protocol = facts->protocol;
    saved->source = address_save(&facts->source, arena);
    if (facts->application.port != 0)
        saved->application = address_save(&facts->application, arena);
    saved->original = address_save(&facts->original, arena);
    saved->actual = address_save(&facts->actual, arena);
    saved->authority = address_save(&facts->authority, arena);
    saved->authority_hostname = (char *)facts->authority_hostname;
    saved->target = address_save(&flow->target, arena);
    saved->peer_identity = (char *)facts->peer_identity;
    saved->source_workload = save_workload(facts->source_workload, arena);
    saved->destination_workload = save_workload(facts->destination_workload, arena);
    saved->service = save_service(facts->service, arena);
    return arena->failed || descriptors->fds.failed ? NULL : saved;
}

static bool restore_name(const char *text, const char **out)
{
    return text[0] == '\0' || (*out = name_intern(text)) != NULL;
}

static bool restore_workload(const SavedWorkload *saved, const struct workload **out)
{
    if (!saved)
        return true;
    *out = workload_from_labels(&(struct workload_labels){
        .name = saved->name,
        .namespace = saved->namespace_name,
        .identity = saved->identity,
        .workload_name = saved->workload_name,
        .canonical_name = saved->canonical_name,
        .canonical_revision = saved->canonical_revision,
        .cluster = saved->cluster,
        .region = saved->region,
        .zone = saved->zone,
        .type = saved->type <= WORKLOAD_JOB ? (enum workload_type)saved->type : WORKLOAD_DEPLOYMENT,
    });
    return *out != NULL;
}

static bool restore_facts(struct flow *flow, const SavedFlow *saved)
{
    struct flow_facts *facts = &flow->facts;
    const SavedService *service = saved->service;
    if (saved->protocol > ROUTE_DOUBLE_HBONE || saved->age_ms < 0)
        return false;
    facts->inbound = saved->inbound;
    facts->protocol = (enum route_protocol)saved->protocol;
    facts->start_ms = worker_now_ms() - MIN(saved->age_ms, INT64_MAX / 2);
    if (service)
        facts->service =
            service_from_labels(service->name, service->namespace_name, service->hostname);
    return (!service || facts->service) && address_restore(saved->source, &facts->source) &&
           (!saved->application || address_restore(saved->application, &facts->application)) &&
           address_restore(saved->original, &facts->original) &&
           address_restore(saved->actual, &facts->actual) &&
           address_restore(saved->authority, &facts->authority) &&
           address_restore(saved->target, &flow->target) &&
           restore_name(saved->authority_hostname, &facts->authority_hostname) &&
           restore_name(saved->peer_identity, &facts->peer_identity) &&
           restore_workload(saved->source_workload, &facts->source_workload) &&
           restore_workload(saved->destination_workload, &facts->destination_workload);
}

static bool restore_leg(struct leg *leg, const SavedLeg *saved, struct descriptors *descriptors,
                        struct cargo *cargo)
{
    if (!saved)
        return true;
    relay_set_socket(leg, descriptors_take(descriptors, saved->descriptor_number));
    leg->reading = (uint8_t)saved->reading;
    leg->writing = (uint8_t)saved->writing;
    leg->failure = saved->failure;
    leg->waiting_since_ms = worker_now_ms();
    return leg->watcher.fd >= 0 && saved->reading <= READ_DONE && saved->writing <= WRITE_DONE &&
           (saved->queue_number
                ? cargo_take(cargo, saved->queue_number, &leg->pending)
                : queue_append(&leg->pending, saved->pending.data, saved->pending.len));
}

static bool restore_relay(struct relay *relay, const SavedFlow *saved, struct tunnel *tunnel,
                          struct descriptors *descriptors, struct cargo *cargo)
{
    /* A running relay has two sides. A flushing one may have lost either socket. */
    int sockets = (saved->local != NULL) + (saved->remote != NULL);
    bool flushing = saved->state == RELAY_FLUSHING;
    if ((!flushing && saved->state != RELAY_RUNNING) ||
        (saved->has_stream ? !saved->local || saved->remote : sockets != (flushing ? 1 : 2)) ||
        (tunnel && (flushing || !saved->has_stream)) ||
        !restore_leg(&relay->local, saved->local, descriptors, cargo) ||
        (!saved->has_stream && !relay_set_remote(relay, -1)) ||
        !restore_leg(relay->remote, saved->remote, descriptors, cargo))
        return false;
    if (saved->has_stream) {
        struct stream *stream =
            tunnel ? h2_find_stream(tunnel_h2(tunnel), saved->stream_id) : stream_new_ended();
        if (!stream || stream_owner(stream, NULL))
            return false;
        relay_set_stream(relay, stream);
        if (relay->local.reading == READ_PAUSED)
            relay->local.reading = READ_OPEN; /* its next event tells the new stream of its bytes */
    }
    relay->state = (uint8_t)saved->state;
    relay->reason = saved->has_failed ? REASON_RESET : REASON_NONE;
    relay->bytes = (struct byte_counts){saved->sent, saved->received};
    return !flushing || (relay->cause = strdup(saved->cause)) != NULL;
}

struct flow *flow_restore(const SavedFlow *saved, struct tunnel *tunnel,
                          struct descriptors *descriptors, struct cargo *cargo)
{
    struct flow *flow = flow_new(NULL, saved->inbound, &(struct address){0});
    if (!flow || (restore_facts(flow, saved) &&
                  restore_relay(&flow->relay, saved, tunnel, descriptors, cargo)))
        return flow;
    flow_forget(flow);
    return NULL;
}
