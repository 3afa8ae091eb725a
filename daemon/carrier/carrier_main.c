#include "carrier/carrier_main.h"

#include "admin/admin.h"
#include "admin/report.h"
#include "base/reserve.h"
#include "grpc/lookup.h"
#include "handover/parcel_orders.h"
#include "handover/rebalance.h"
#include "identity/cert_store.h"
#include "io/request.h"
#include "log/log.h"
#include "mesh/mesh.h"
#include "mirror/mirror.h"
#include "process/budget.h"
#include "process/call_filter.h"
#include "process/confinement.h"
#include "process/crash.h"
#include "process/landlock.h"
#include "process/launcher.h"
#include "process/open_descriptors.h"
#include "process/refused_calls.h"
#include "process/signals.h"
#include "process/watchdog.h"
#include "proxy/proxy.h"
#include "settings/settings.h"
#include "source/sources.h"

#include <signal.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum {
    SET_UP_PATIENCE_MS = 60000,
    REQUEST_PATIENCE_MS = 5000,
};

static order_handler *const handlers[ORDER_KIND_COUNT] = {
    [ORDER_MESH] = mirror_take_mesh,
    [ORDER_CERTIFICATE] = mirror_take_certificate,
    [ORDER_BUNDLES] = mirror_take_bundles,
    [ORDER_REVOCATIONS] = mirror_take_revocations,
    [ORDER_ADD_POD] = mirror_take_pod,
    [ORDER_REMOVE_POD] = mirror_take_removal,
    [ORDER_REPLACE_LISTENER] = mirror_take_listener,
    [ORDER_ACCEPT] = mirror_take_accepting,
    [ORDER_DRAIN] = mirror_take_drain,
    [ORDER_FILE] = mirror_take_file,
    [ORDER_REPORT] = report_take,
    [ORDER_RESOLVE] = lookup_resolve,
    [ORDER_PACK_PARCEL] = departure_pack,
    [ORDER_GIVE_CARGO] = departure_give_cargo,
    [ORDER_SETTLE_DEPARTURE] = departure_settle,
    [ORDER_END_MOVE] = departure_end,
    [ORDER_EXPECT_PARCELS] = arrival_expect,
    [ORDER_TAKE_CARGO] = arrival_take_cargo,
    [ORDER_TAKE_EARLY] = arrival_take_early,
    [ORDER_OPEN_PARCEL] = arrival_open,
    [ORDER_SETTLE_ARRIVAL] = arrival_settle,
};

static void on_order(ev_io *channel, UNUSED int events)
{
    struct message order = {0};
    struct message answer = {.kind = ORDER_NO_ROOM};
    enum channel_result result =
        channel_receive(channel->fd, &order, true, settings.stall_timeout_ms);
    if (result == CHANNEL_DONE) {
        assert(order.kind < ORDER_KIND_COUNT && handlers[order.kind]);
        answer.kind = handlers[order.kind](&order, &answer);
    }
    message_free(&order);
    if (result == CHANNEL_BROKEN || !channel_send(channel->fd, &answer, settings.stall_timeout_ms))
        ev_break(worker_loop(), EVBREAK_ALL);
}

static bool ask_for_certificate(const char *key)
{
    return request_make(&(struct request_call){{.kind = REQUEST_CERTIFICATE},
                                               .tail = {(void *)key, strlen(key)}}) >= 0;
}

/* With no answer it counts as awaited, or its connection would leave in plaintext. */
static bool ask_for_resource(const char *name)
{
    bool is_awaited = true;
    request_make(&(struct request_call){{.kind = REQUEST_RESOURCE},
                                        .tail = {(void *)name, strlen(name)},
                                        .result = {&is_awaited, sizeof is_awaited}});
    return is_awaited;
}

/* For the keeper's sources that fetch what a connection finds missing. */
static void pass_demands_on(void)
{
    static struct cert_observer certificates = {.on_demand = ask_for_certificate};
    static struct mesh_observer resources = {.on_demand = ask_for_resource};
    if (sources.identities == IDENTITIES_FROM_CA && !sources.has_file)
        cert_store_observe(&certificates);
    if (sources.mesh == MESH_FROM_XDS && settings.xds_on_demand)
        mesh_observe(&resources);
}

/* The order's descriptors are the request sockets, and then the listeners of the HTTP ports.
 * Nothing is read from any client until the loop runs, which is after the filter. */
static bool set_up(struct message *order, struct error *error)
{
    struct setup setup = {0};
    mirror_read_setup(order, &setup);
    budget_start(setup.budget_bytes, settings.workers);
    open_descriptors_start();
    tzset(); /* gmtime would read the zone's file at its first call */
    if (!sources_configure(setup.has_file, true, error))
        return false;
    landlock_start();
    if (!log_start(settings.log_filter, settings.log_json, error) || !shares_start(error) ||
        !reserve_start(settings.memory_reserve_bytes, error) ||
        !workers_start(settings.workers, error))
        return false;
    if (!requests_open(&order->descriptors,
                       MIN(REQUEST_PATIENCE_MS, settings.stall_timeout_ms / 2)))
        return error_set(error, "cannot reach the keeper: %s", strerror(errno));
    pass_demands_on();
    proxy_start();
    rebalance_start();
    return admin_start(&setup.ports, &order->descriptors, error) &&
           watchdog_start(settings.stall_timeout_ms, error) &&
           (!settings.system_call_filter || call_filter_start(FILTER_CARRIER, error));
}

int carrier_main(void)
{
    static struct message first; /* holds the text of the settings */
    struct error error = {"the carrier ran out of memory or descriptors as it started"};
    signals_hold();
    prctl(PR_SET_NAME, "hboned-carrier");
    crash_report_signals();
    descriptors_grow_table(TABLE_AT_START);
    bool is_bare = confinement_keep_only(0, &error);
    /* If the keeper has died already, its channel tells. */
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
    enum channel_result result =
        channel_receive(CARRIER_CHANNEL_FD, &first, true, SET_UP_PATIENCE_MS);
    if (result == CHANNEL_BROKEN) {
        fputs("hboned: only the daemon itself starts a carrier\n", stderr);
        return EXIT_FAILURE;
    }
    bool is_set_up = is_bare && result == CHANNEL_DONE && set_up(&first, &error);
    struct message answer = {.kind = is_set_up ? ORDER_DONE : ORDER_REFUSED};
    if (!is_set_up)
        answer.bytes = (ProtobufCBinaryData){strlen(error.text), (uint8_t *)error.text};
    if (channel_send(CARRIER_CHANNEL_FD, &answer, SET_UP_PATIENCE_MS) && is_set_up) {
        static ev_io channel;
        worker_start_io(&channel, on_order, CARRIER_CHANNEL_FD, EV_READ);
        ev_run(worker_loop(), 0);
        refused_calls_log();
    }
    log_stop();
    return is_set_up ? EXIT_SUCCESS : EXIT_FAILURE;
}
