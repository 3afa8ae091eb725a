/* Wires the parts together, and turns signals into reloads and drains. */
#include "admin/admin.h"
#include "admin/http_server.h"
#include "base/budget.h"
#include "base/crash.h"
#include "base/log.h"
#include "base/reserve.h"
#include "base/settings_load.h"
#include "capture/keeper.h"
#include "cli/cli.h"
#include "control/config_source.h"
#include "control/crl_file.h"
#include "control/istio.h"
#include "control/keeper_link.h"
#include "control/local_yaml.h"
#include "control/readiness.h"
#include "handover/handover.h"
#include "io/confinement.h"
#include "io/refused_calls.h"
#include "io/service_manager.h"
#include "io/signals.h"
#include "io/watchdog.h"
#include "proxy/proxy.h"
#include "tls/tls_context.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static bool from_file;
static bool stopping;
static bool draining;

static void on_drained(void)
{
    handover_conclude();
    ev_break(worker_loop(), EVBREAK_ALL);
}

static void drain(int64_t deadline_ms)
{
    if (draining)
        return;
    stopping = draining = true;
    LOG_FIELDS(LOG_INFO, LOG_APP, "draining", LOG_NUMBER("deadline_ms", deadline_ms));
    service_notify("STOPPING=1");
    admin_set_draining();
    if (!from_file)
        istio_stop();
    proxy_drain(deadline_ms, on_drained);
}

static void stop(void)
{
    stopping = true;
    handover_stop();
}

static void reload(void)
{
    service_notify("RELOADING=1");
    config_source_reload();
    service_notify("READY=1");
}

static void on_signal(int number)
{
    if (number == SIGHUP && from_file && !stopping)
        reload();
    else if (number == SIGHUP)
        LOG(LOG_WARN, LOG_APP, "no reload %s", stopping ? "during a drain" : "without --config");
    else if (number == SIGINT && stopping)
        ev_break(worker_loop(), EVBREAK_ALL);
    else
        stop();
}

static void announce_if_ready(struct ev_loop *loop, ev_prepare *watcher, int events UNUSED)
{
    if (!readiness_is_ready())
        return;
    ev_prepare_stop(loop, watcher);
    LOG(LOG_INFO, LOG_APP, "ready");
    service_notify("READY=1");
}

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
    if (fd >= 0)
        close(fd);
}

/* With a file, namespaces are checked when a workload names one. */
static bool check_capabilities(struct error *error)
{
    return settings.dedicated ||
           (socket_prepare_namespaces(error) && (from_file || socket_may_enter_namespaces(error)));
}

static bool start(const char *config_path, struct error *error)
{
    from_file = config_path != NULL;
    if (!(from_file ? keeper_start(config_path, handover_is_alone, error) &&
                          config_source_load(config_path, error)
                    : settings_load_environment(&settings, error)) ||
        !confinement_drop_privileges(from_file, error) || !tls_start(error) ||
        !check_capabilities(error) || !log_start(settings.log_filter, settings.log_json, error) ||
        !shares_start(error) || !reserve_start(settings.memory_reserve_bytes, error))
        return false;
    size_t budget_bytes = budget_start();
    if (!workers_start(settings.workers, error))
        return false;
    LOG_FIELDS(LOG_INFO, LOG_APP, "starting", LOG_TEXT("version", HBONED_VERSION),
               LOG_NUMBER("workers", settings.workers), LOG_NUMBER("buffer_budget", budget_bytes));
    settings_log_warnings(&settings);
    proxy_start();
    /* On a host, a successor runs in the same network namespace. */
    http_server_share_ports(from_file && handover_is_enabled(from_file));
    return handover_start(from_file, drain, error) && admin_start(stop, error) &&
           crl_file_start(error) &&
           (from_file ? config_source_start(error) : local_yaml_load(error) && istio_start(error));
}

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
        keeper_link_fall_back(error);
    }
    log_stop();
    return started;
}

int main(int argc, char **argv)
{
    return cli_main(argc, argv, serve);
}
