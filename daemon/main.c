/* Wires the parts together, and turns signals into reloads and drains. */
#include "admin/admin.h"
#include "admin/http_server.h"
#include "base/file.h"
#include "base/reserve.h"
#include "capture/warden.h"
#include "cli/cli.h"
#include "handover/handover.h"
#include "log/log.h"
#include "process/budget.h"
#include "process/confinement.h"
#include "process/crash.h"
#include "process/lifecycle.h"
#include "process/readiness.h"
#include "process/refused_calls.h"
#include "process/service_manager.h"
#include "process/signals.h"
#include "process/watchdog.h"
#include "proxy/proxy.h"
#include "settings/settings_load.h"
#include "source/file/config_source.h"
#include "source/file/warden_link.h"
#include "source/sources.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static void reload(void)
{
    service_notify("RELOADING=1");
    config_source_reload();
    service_notify("READY=1");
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

/* The order matters. The warden of the rules forks while there is one thread and every privilege.
 * The hand-over comes before any pod, whose listeners it may have to borrow. */
static bool start(const char *config_path, struct error *error)
{
    if ((config_path && !warden_start(config_path, error)) || !sources_load(config_path, error) ||
        !confinement_drop_privileges(sources.has_file, error) || !check_capabilities(error) ||
        !log_start(settings.log_filter, settings.log_json, error) || !shares_start(error) ||
        !reserve_start(settings.memory_reserve_bytes, error))
        return false;
    size_t budget_bytes = budget_start();
    if (!workers_start(settings.workers, error))
        return false;
    LOG_FIELDS(LOG_INFO, LOG_APP, "starting", LOG_TEXT("version", HBONED_VERSION),
               LOG_NUMBER("workers", settings.workers), LOG_NUMBER("buffer_budget", budget_bytes));
    settings_log_warnings(&settings);
    proxy_start();
    /* On a host, a successor runs in the same network namespace. */
    http_server_share_ports(sources.has_file && handover_is_enabled());
    return handover_start(error) && admin_start(error) && sources_start(handover_borrow, error);
}

/* Last, so that the filter need not allow what only a start does. */
static bool confine(struct error *error)
{
    return watchdog_start(settings.stall_timeout_ms, error) &&
           (!settings.system_call_filter || confinement_filter_system_calls(error));
}

static bool serve(const char *config_path, bool replace, struct error *error)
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
        refused_calls_log();
        LOG(LOG_INFO, LOG_APP, "stopped");
    } else {
        warden_link_fall_back(error);
    }
    log_stop();
    return started;
}

int main(int argc, char **argv)
{
    return cli_main(argc, argv, serve);
}
