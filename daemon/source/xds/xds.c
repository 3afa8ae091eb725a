#include "source/xds/xds.h"

#include "base/arena.h"
#include "base/clock.h"
#include "base/dice.h"
#include "io/worker.h"
#include "log/log.h"
#include "mesh/mesh_change.h"
#include "settings/settings.h"
#include "source/backoff.h"
#include "source/istiod.h"
#include "source/xds/policy_watch.h"
#include "source/xds/xds_demand.h"
#include "source/xds/xds_node.h"
#include "source/xds/xds_reader.h"
#include "source/xds/xds_resources.h"

#include <malloc.h>

#define METHOD "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources"

enum {
    REQUEST_MOST_BYTES = 4 * MIB, /* what istiod accepts */
    NACK_MOST_BYTES = 64 * KIB,
    RESOURCES_PER_COMMIT = 8192, /* waiting connections need not sit out the whole of a long push */
    TRIM_AFTER_BYTES = MIB,
    STEADY_STREAM_MS = 30000, /* a stream that lasted this long was no failure, however it ended */
};

_Static_assert((int)XDS_SUBSCRIPTION_COUNT == XDS_TYPE_COUNT, "each type has its statistics");

struct xds_statistics xds_statistics = {
    .terminations = {[XDS_CONNECTION_ERROR] = {.reason = "ConnectionError"},
                     [XDS_ERROR] = {.reason = "Error"},
                     [XDS_RECONNECT] = {.reason = "Reconnect"},
                     [XDS_COMPLETE] = {.reason = "Complete"}},
    .received = {[XDS_ADDRESS] = {.url = XDS_ADDRESS_URL},
                 [XDS_AUTHORIZATION] = {.url = "type.googleapis.com/istio.security.Authorization"}},
};

static struct grpc_channel *channel;
static ev_timer redial_timer;
static unsigned failures;       /* in a row */
static unsigned unsynced_types; /* a bit for each that the first sync still needs */

static struct {
    struct grpc_call *call;
    int64_t opened_ms;
    bool answered;
    bool sweeps[XDS_TYPE_COUNT]; /* the next response of the type holds all that is to stay */
} stream;

/* The response that is arriving. */
static struct {
    struct xds_reader reader;
    size_t bytes;
    size_t resources;
    size_t refused;
    struct buffer refusals; /* "NAME: CAUSE; ..." */
} incoming;

static char *url_of(enum xds_type type)
{
    return (char *)xds_statistics.received[type].url;
}

/* Requests. */

struct version_list {
    struct arena arena;
    struct buffer entries; /* of pointers into the arena */
    size_t request_bytes;
};

static bool list_version(void *context, const char *name, const char *version)
{
    struct version_list *list = context;
    Xds__HeldVersion *entry = arena_message(&list->arena, &xds__held_version__descriptor);
    if (!entry)
        return false;
    entry->name = (char *)arena_printf(&list->arena, "%s", name);
    entry->version = (char *)arena_printf(&list->arena, "%s", version);
    size_t size = xds__held_version__get_packed_size(entry);
    list->request_bytes += size + (size < 0x80 ? 2 : 5); /* with its tag and length, at most */
    return buffer_append(&list->entries, (const void *)&entry, sizeof(void *)) &&
           list->request_bytes <= REQUEST_MOST_BYTES;
}

/* False, with nothing sent, if the versions do not fit. */
static bool send_with_versions(Xds__Request request, enum xds_type type)
{
    struct version_list list = {.arena.is_scratch = true,
                                .request_bytes = xds__request__get_packed_size(&request)};
    xds_resources_each(type, list_version, &list);
    request.held_versions = (Xds__HeldVersion **)list.entries.data;
    request.n_held_versions = list.entries.length / sizeof(void *);
    bool fits =
        list.request_bytes <= REQUEST_MOST_BYTES && !list.arena.failed && !list.entries.failed;
    if (fits)
        grpc_send(stream.call, &request.base);
    buffer_free(&list.entries);
    arena_free(&list.arena);
    return fits;
}

static void send_opening_request(enum xds_type type)
{
    Xds__Request request = XDS__REQUEST__INIT;
    request.node = xds_node();
    request.type_url = url_of(type);
    char *everything = "*";
    if (type == XDS_ADDRESS && settings.xds_on_demand) { /* no names at all would mean all */
        request.subscribe = request.unsubscribe = &everything;
        request.n_subscribe = request.n_unsubscribe = 1;
    }
    stream.sweeps[type] = !send_with_versions(request, type);
    if (stream.sweeps[type]) {
        LOG(LOG_DEBUG, LOG_XDS, "too many versions to list, so asking for all of %s", url_of(type));
        xds_resources_mark(type);
        grpc_send(stream.call, &request.base);
    } else if (request.n_subscribe == 0) {
        /* A server that gives no versions sends everything again. Cilium's names nothing that has
         * gone meanwhile. */
        stream.sweeps[type] = xds_resources_mark_unversioned(type);
    }
}

static void send_answer(const Xds__Response *response)
{
    Xds__Request request = XDS__REQUEST__INIT;
    Xds__Refusal refusal = XDS__REFUSAL__INIT;
    request.type_url = response->type_url;
    request.nonce = response->nonce;
    if (incoming.refused > 0) {
        /* Text that is not UTF-8, such as a name cut short, would make istiod end the stream. */
        for (size_t i = 0; i < incoming.refusals.length; i++)
            if (incoming.refusals.data[i] >= 0x80)
                incoming.refusals.data[i] = '?';
        refusal.message = (char *)incoming.refusals.data;
        request.refusal = &refusal;
        LOG_FIELDS(LOG_WARN, LOG_XDS, "refused resources", LOG_TEXT("type", response->type_url),
                   LOG_NUMBER("count", incoming.refused), LOG_TEXT("error", refusal.message));
    }
    grpc_send(stream.call, &request.base);
}

/* Responses. */

static void refuse(const char *name, const char *cause)
{
    if (incoming.refusals.length < NACK_MOST_BYTES)
        buffer_printf(&incoming.refusals, "%s%.512s: %s", incoming.refused > 0 ? "; " : "", name,
                      cause);
    incoming.refused++;
}

static void apply_resource(enum xds_type type, const Xds__Resource *resource)
{
    /* Even with no payload the mesh must hear of the name, so that a sweep spares it. */
    ProtobufCBinaryData payload = {0, (uint8_t *)""};
    if (resource->payload && resource->payload->value.len > 0)
        payload = resource->payload->value;
    struct error error;
    incoming.resources++;
    if (!xds_resources_apply(type, resource->name, resource->version, payload.data, payload.len,
                             &error)) {
        refuse(resource->name, resource->payload ? error.text : "no payload");
    } else if (type == XDS_ADDRESS && settings.xds_on_demand) {
        xds_demand_answer(resource->name, true);
        for (size_t i = 0; i < resource->n_aliases; i++)
            xds_demand_answer(resource->aliases[i], false);
    }
}

/* The response's own type comes last, so addresses are told by their payload's. Policies wait: half
 * of a change to them could close connections that the whole of it allows. */
static bool apply_if_address(UNUSED void *context, const uint8_t *bytes, size_t length)
{
    Xds__Resource *resource = xds__resource__unpack(NULL, length, bytes);
    bool is_address = resource && resource->payload &&
                      strcmp(resource->payload->type_url, url_of(XDS_ADDRESS)) == 0;
    if (is_address) {
        apply_resource(XDS_ADDRESS, resource);
        if (incoming.resources % RESOURCES_PER_COMMIT == 0)
            mesh_announce();
    }
    protobuf_c_message_free_unpacked((ProtobufCMessage *)resource, NULL);
    return is_address;
}

static void apply_rest(enum xds_type type, const Xds__Response *response)
{
    for (size_t i = 0; i < response->n_resources; i++) {
        errno = 0;
        Xds__Resource *resource =
            xds__resource__unpack(NULL, response->resources[i].len, response->resources[i].data);
        if (resource)
            apply_resource(type, resource);
        else if (errno == ENOMEM)
            xds_resources_note_loss();
        else
            refuse("a nameless resource", "cannot be decoded");
        protobuf_c_message_free_unpacked((ProtobufCMessage *)resource, NULL);
    }
    for (size_t i = 0; i < response->n_removed; i++) {
        xds_resources_remove(type, response->removed[i]);
        if (type == XDS_ADDRESS && settings.xds_on_demand)
            xds_demand_answer(response->removed[i], false);
    }
    if (stream.sweeps[type])
        xds_resources_sweep(type);
    stream.sweeps[type] = false;
    xds_statistics.received[type].messages++;
    xds_statistics.received[type].bytes += incoming.bytes;
    LOG_FIELDS(LOG_INFO, LOG_XDS, "received response", LOG_TEXT("type", response->type_url),
               LOG_NUMBER("size", incoming.resources), LOG_NUMBER("removes", response->n_removed));
}

/* A refusal counts too, or one bad resource anywhere in the cluster would keep every node down. */
static void note_answered(enum xds_type type)
{
    stream.answered = true;
    if (unsynced_types != 0 && (unsynced_types &= ~(1U << type)) == 0)
        mesh_announce_synced();
}

static void clear_incoming(void)
{
    policy_watch_note_change();
    xds_reader_clear(&incoming.reader);
    buffer_free(&incoming.refusals);
    if (incoming.bytes >= TRIM_AFTER_BYTES)
        malloc_trim(0);
    memset(&incoming, 0, sizeof incoming);
}

static bool finish_response(struct error *error)
{
    Xds__Response *response = xds_reader_finish(&incoming.reader, error);
    if (!response)
        return false;
    enum xds_type type = 0;
    while (type < XDS_TYPE_COUNT && strcmp(response->type_url, url_of(type)) != 0)
        type++;
    if (type < XDS_TYPE_COUNT)
        apply_rest(type, response);
    else
        LOG_FIELDS(LOG_WARN, LOG_XDS, "ignoring a response of an unknown type",
                   LOG_TEXT("type", response->type_url));
    /* If changes were lost, the next stream's versions tell istiod which. */
    bool committed = xds_resources_commit(error);
    if (committed)
        send_answer(response);
    xds__response__free_unpacked(response, NULL);
    clear_incoming();
    if (committed && type < XDS_TYPE_COUNT)
        note_answered(type);
    return committed;
}

static bool on_piece(UNUSED void *context, const uint8_t *bytes, size_t length, bool ends_message,
                     struct error *error)
{
    incoming.bytes += length;
    return xds_reader_feed(&incoming.reader, bytes, length, apply_if_address, NULL, error) &&
           (!ends_message || finish_response(error));
}

/* Streams. */

/* As ztunnel sorts them, for the metric. istiod ends every stream after a time, on purpose. */
static enum xds_termination classify(const struct grpc_status *status)
{
    enum grpc_code code = status->code;
    if (code == GRPC_OK)
        return XDS_COMPLETE;
    if (!status->connected)
        return code == GRPC_UNAVAILABLE ? XDS_CONNECTION_ERROR : XDS_ERROR;
    bool retired = code == GRPC_UNAVAILABLE &&
                   (status->lost || strstr(status->error.text, "transport is closing") ||
                    strstr(status->error.text, "received prior goaway"));
    return retired || code == GRPC_UNKNOWN || code == GRPC_CANCELLED ||
                   code == GRPC_DEADLINE_EXCEEDED
               ? XDS_RECONNECT
               : XDS_ERROR;
}

static void on_end(UNUSED void *context, const struct grpc_status *status)
{
    stream.call = NULL;
    xds_demand_set_stream(NULL);
    if (incoming.resources > 0) /* the whole addresses of a broken response are in effect */
        mesh_announce();
    clear_incoming();

    enum xds_termination termination = classify(status);
    xds_statistics.terminations[termination].count++;
    bool routine = stream.answered && (termination == XDS_RECONNECT || termination == XDS_COMPLETE);
    if (routine || worker_now_ms() - stream.opened_ms >= STEADY_STREAM_MS)
        failures = 0;
    int64_t delay_ms = backoff_delay_ms(failures++, dice_roll());
    LOG_FIELDS(routine ? LOG_INFO : LOG_WARN, LOG_XDS, "stream ended",
               LOG_BARE("reason", xds_statistics.terminations[termination].reason),
               LOG_TEXT("error", status->code == GRPC_OK ? NULL : status->error.text),
               LOG_NUMBER("retry_ms", delay_ms));
    ev_timer_set(&redial_timer, clock_seconds(delay_ms), 0);
    ev_timer_start(worker_loop(), &redial_timer);
}

static void on_redial(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    static const struct grpc_stream_handler handler = {on_piece, on_end};
    stream.opened_ms = worker_now_ms();
    stream.answered = false;
    stream.call = grpc_stream(channel, METHOD, &handler, NULL);
    if (!stream.call) {
        on_end(NULL, &(struct grpc_status){.code = GRPC_INTERNAL, .error = {"out of memory"}});
        return;
    }
    send_opening_request(XDS_ADDRESS);
    send_opening_request(XDS_AUTHORIZATION);
    xds_demand_set_stream(stream.call);
}

bool xds_start(struct error *error)
{
    static struct mesh_observer on_demand = {.on_demand = xds_demand_ask};
    if (!xds_node())
        return error_set(error, "cannot describe this node to istiod: are POD_NAME, POD_NAMESPACE, "
                                "NODE_NAME and INSTANCE_IP valid UTF-8?");
    if (!(channel = istiod_channel_for_xds(error)))
        return false;
    unsynced_types = 1U << XDS_AUTHORIZATION;
    if (settings.xds_on_demand)
        mesh_observe(&on_demand);
    else
        unsynced_types |= 1U << XDS_ADDRESS;
    ev_timer_init(&redial_timer, on_redial, 0, 0);
    ev_timer_start(worker_loop(), &redial_timer);
    return true;
}
