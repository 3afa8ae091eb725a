#include "keeper/keeper.h"

#include "base/file.h"
#include "base/reserve.h"
#include "capture/warden.h"
#include "handover/handover.h"
#include "keeper/notices.h"
#include "keeper/requests.h"
#include "log/log.h"
#include "mirror/mirror.h"
#include "process/budget.h"
#include "process/call_filter.h"
#include "process/carrier.h"
#include "process/confinement.h"
#include "process/crash.h"
#include "process/launcher.h"
#include "process/lifecycle.h"
#include "process/open_descriptors.h"
#include "process/origin_finder.h"
#include "process/readiness.h"
#include "process/refused_calls.h"
#include "process/service_manager.h"
#include "process/signals.h"
#include "process/watchdog.h"
#include "settings/settings_load.h"
#include "source/file/config_source.h"
#include "source/file/warden_link.h"
#include "source/sources.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    DRAIN_MARGIN_MS = 5000
};

static size_t buffer_budget_bytes;

static void on_reloaded(bool is_applied)
{
    if (is_applied)
        mirror_send_file();
    service_notify("READY=1");
}

static void reload(void)
{
    service_notify("RELOADING=1");
    config_source_reload(on_reloaded);
}

static void on_signal(UNUSED struct ev_loop *loop, ev_signal *watcher, UNUSED int events)
{
    bool is_stopping = lifecycle_stage() > LIFECYCLE_SERVING;
    if (watcher->signum != SIGHUP)
        lifecycle_enter(watcher->signum == SIGINT && is_stopping ? LIFECYCLE_ENDED
                                                                 : LIFECYCLE_STOPPING);
    else if (sources.has_file && !is_stopping)
        reload();
    else
        LOG(LOG_WARN, LOG_APP, "no reload %s", is_stopping ? "during a drain" : "without --config");
}

static void announce_if_ready(struct ev_loop *loop, ev_prepare *watcher, int events UNUSED)
{
    if (!readiness_is_ready())
        return;
    ev_prepare_stop(loop, watcher);
    LOG(LOG_INFO, LOG_APP, "ready");
    service_notify("READY=1");
}

/* The soft limit is low only for the sake of select(2), and each flow takes a descriptor or two. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* If stdout were left closed, a connection would get its number, and with it the log. */
static void fill_standard_descriptors(void)
{
    int fd;
    do {
        fd = open("/dev/null", O_RDWR);
    } while (fd >= 0 && fd <= STDERR_FILENO);
    file_close(fd);
}

/* With a file, namespaces are checked when a workload names one. */
static bool check_capabilities(struct error *error)
{
    return sources.pods == PODS_OWN ||
           (socket_prepare_namespaces(error) &&
            (sources.pods == PODS_FROM_FILE || socket_may_enter_namespaces(error)));
}

static bool set_carrier_up(struct error *error)
{
    struct descriptors descriptors = {0};
    bool is_connected = request_threads_connect(&descriptors, error);
    size_t request_sockets = descriptors_count(&descriptors);
    struct setup setup = {sources.has_file, buffer_budget_bytes, admin_ports_list(&descriptors)};
    bool is_set_up = is_connected && mirror_send_setup(&setup, &descriptors, error);
    for (uint32_t number = 1; number <= request_sockets; number++)
        file_close(descriptors_take(&descriptors, number));
    descriptors_forget(&descriptors);
    if (!is_set_up)
        return false;
    /* A filter that was set over HTTP has gone with the last carrier. */
    log_replace_filter(settings.log_filter, &(struct error){0});
    /* The pods come last, so that no connection meets half of a mesh. */
    mirror_send_file();
    mirror_send_mesh();
    mirror_send_certificates();
    mirror_send_pods();
    return true;
}

static void on_drain_over(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    lifecycle_enter(LIFECYCLE_DRAINED);
}

static void drain(void)
{
    static ev_timer limit;
    if (lifecycle_stage() != LIFECYCLE_DRAINING)
        return;
    mirror_drain();
    /* The carrier says when it is done, but is not relied on to. */
    int64_t left_ms = MAX(lifecycle_deadline_ms() - worker_now_ms(), 0) + DRAIN_MARGIN_MS;
    ev_set_cb(&limit, on_drain_over);
    worker_start_timer(&limit, carrier_is_running() ? left_ms : 0);
}

static void on_stage(UNUSED enum lifecycle_stage stage)
{
    drain();
}

static bool start_carrier(struct error *error)
{
    static struct lifecycle_observer observer = {.on_stage = on_stage, .on_postponed = drain};
    lifecycle_observe(&observer);
    notices_start();
    /* On a host, and in Cilium's DaemonSet, a successor runs in the same network namespace. */
    return admin_ports_open(handover_is_enabled(), error) &&
           request_threads_start(1 + settings.workers, error) &&
           carrier_start(set_carrier_up, drain, error);
}

/* The order matters. The children fork before any secret is read, and
 * while there is one thread and every privilege. The hand-over comes before any pod, whose
 * listeners it may have to borrow. */
static bool start(const char *config_path, struct error *error)
{
    if (!launcher_start(error) || (config_path && !warden_start(config_path, error)) ||
        !origin_finder_start(error))
        return false;
    descriptors_grow_table(TABLE_AT_START);
    if (!sources_load(config_path, error) ||
        !confinement_drop_privileges(sources.has_file, error) || !check_capabilities(error) ||
        !origin_finder_confine(settings.system_call_filter, error) ||
        !log_start(settings.log_filter, settings.log_json, error) ||
        !reserve_start(settings.memory_reserve_bytes, error) || !workers_start(0, error))
        return false;
    buffer_budget_bytes = budget_choose();
    LOG_FIELDS(LOG_INFO, LOG_APP, "starting", LOG_TEXT("version", HBONED_VERSION),
               LOG_NUMBER("workers", settings.workers),
               LOG_NUMBER("buffer_budget", buffer_budget_bytes));
    settings_log_warnings(&settings);
    open_descriptors_start();
    mirror_follow_mesh();
    mirror_follow_certificates();
    mirror_follow_pods();
    if (!handover_start(error) || !start_carrier(error) || !sources_start(handover_borrow, error))
        return false;
    mirror_send_file();
    return true;
}

/* Last, so that the filter need not allow what only a start does. */
static bool confine(struct error *error)
{
    return watchdog_start(settings.stall_timeout_ms, error) &&
           (!settings.system_call_filter || call_filter_start(FILTER_KEEPER, error));
}

bool keeper_serve(const char *config_path, bool replace, struct error *error)
{
    signals_hold();
    crash_report_signals();
    fill_standard_descriptors();
    raise_descriptor_limit();
    bool started = (!replace || handover_fork_replacement(error)) && start(config_path, error) &&
                   confine(error);
    if (started) {
        static ev_prepare before_sleep;
        ev_prepare_init(&before_sleep, announce_if_ready);
        ev_prepare_start(worker_loop(), &before_sleep);
        signals_watch(on_signal);
        ev_run(worker_loop(), 0);
        carrier_stop();
        refused_calls_log();
        LOG(LOG_INFO, LOG_APP, "stopped");
    } else {
        carrier_stop();
        warden_link_fall_back(error);
    }
    log_stop();
    return started;
}
