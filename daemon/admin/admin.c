#include "admin/admin.h"

#include "admin/caller.h"
#include "admin/config_dump.h"
#include "admin/http_server.h"
#include "admin/metrics.h"
#include "admin/report.h"
#include "admin/tools_socket.h"
#include "io/request.h"
#include "log/log.h"
#include "settings/settings.h"
#include "telemetry/series.h"

static void serve_readiness(UNUSED const struct http_request *request,
                            struct http_response *response)
{
    if (!report.is_ready)
        response->status = HTTP_STATUS_INTERNAL_SERVER_ERROR;
    buffer_printf(&response->body, "%s\n", report.readiness);
}

static void serve_metrics(const struct http_request *request, struct http_response *response)
{
    bool open_metrics = http_request_accepts(request, HTTP_ACCEPT, "application/openmetrics-text");
    metrics_serve(open_metrics, response);
    response->content_type = open_metrics
                                 ? "application/openmetrics-text; version=1.0.0; charset=utf-8"
                                 : "text/plain; version=0.0.4; charset=utf-8";
    response->compress = http_request_accepts(request, HTTP_ACCEPT_ENCODING, "gzip");
}

static void serve_config_dump(UNUSED const struct http_request *request,
                              struct http_response *response)
{
    response->content_type = "application/json";
    response->source = config_dump_new();
    response->body.failed = !response->source;
}

/* Every route that changes the daemon asks this first. If not, the response has been made. */
static bool may_change(const struct http_request *request, struct http_response *response)
{
    struct error cause;
    if (caller_may_change(request->fd, &cause))
        return true;
    LOG_RATIONED(LOG_WARN, LOG_ADMIN, "change refused", LOG_TEXT("cause", cause.text));
    http_response_printf(response, HTTP_STATUS_FORBIDDEN,
                         "only root and the daemon's own user may change it, but %s\n", cause.text);
    return false;
}

static void tell_keeper_levels(void)
{
    uint8_t levels[LOG_TARGET_COUNT];
    for (size_t i = 0; i < LOG_TARGET_COUNT; i++)
        levels[i] = log_levels[i];
    request_make(
        &(struct request_call){{.kind = REQUEST_LOG_LEVELS}, .tail = {levels, sizeof levels}});
}

static void serve_logging(const struct http_request *request, struct http_response *response)
{
    struct buffer level = {0};
    bool reset = http_request_parameter(request, "reset", NULL);
    http_request_parameter(request, "level", &level);
    bool changes = reset || level.length > 0;
    struct error error;
    if (level.failed || (changes && !may_change(request, response))) {
        response->body.failed |= level.failed;
    } else if (changes && !log_set_filter(level.length ? (char *)level.data : "", reset, &error)) {
        http_response_printf(response, HTTP_STATUS_BAD_REQUEST,
                             "%s\nusage: POST /logging?level=LEVEL,TARGET=LEVEL&reset\n",
                             error.text);
    } else {
        char filter[KIB];
        log_get_filter(filter, sizeof filter);
        if (changes)
            tell_keeper_levels();
        if (changes)
            LOG_FIELDS(LOG_INFO, LOG_ADMIN, "log level changed", LOG_TEXT("filter", filter));
        http_response_printf(response, HTTP_STATUS_OK, "current log level is %s\n", filter);
    }
    buffer_free(&level);
}

static void quit(void)
{
    if (!request_tell(REQUEST_STOP))
        LOG(LOG_ERROR, LOG_ADMIN, "the keeper did not hear of it; use SIGTERM");
}

static void serve_quit(const struct http_request *request, struct http_response *response)
{
    if (!may_change(request, response))
        return;
    LOG(LOG_INFO, LOG_ADMIN, "asked to quit");
    http_response_printf(response, HTTP_STATUS_OK, "shutdown now\n");
    response->then = quit;
}

static http_handler serve_index;

static const struct endpoint readiness_endpoints[] = {
    {"/healthz/ready", HTTP_GET, .handle = serve_readiness},
    {0},
};
static const struct endpoint stats_endpoints[] = {
    {"/metrics", HTTP_GET, .handle = serve_metrics},
    {"/stats/prometheus", HTTP_GET, .handle = serve_metrics},
    {0},
};
static const struct endpoint admin_endpoints[] = {
    {"/", HTTP_GET, serve_index, "this list"},
    {"/config_dump", HTTP_GET, serve_config_dump, "the mesh, certificates, pods and settings"},
    {"/logging", HTTP_POST, serve_logging, "shows the log filter; ?level=FILTER and ?reset set it"},
    {"/quitquitquit", HTTP_POST, serve_quit, "drains and exits, as SIGTERM does"},
    {0},
};

static void serve_index(UNUSED const struct http_request *request, struct http_response *response)
{
    buffer_printf(&response->body, "hboned %s\n\n", HBONED_VERSION);
    for (const struct endpoint *endpoint = admin_endpoints; endpoint->path; endpoint++)
        buffer_printf(&response->body, "%-4s %-14s %s\n", http_method_str(endpoint->method),
                      endpoint->path, endpoint->summary);
}

bool admin_start(const struct admin_ports *ports, struct descriptors *listeners,
                 struct error *error)
{
    static const struct endpoint *const endpoints[] = {[ADMIN_PORT_READINESS] = readiness_endpoints,
                                                       [ADMIN_PORT_STATS] = stats_endpoints,
                                                       [ADMIN_PORT_ADMIN] = admin_endpoints};
    if (!series_start(error))
        return false;
    for (size_t port = 0; port < ADMIN_PORT_COUNT; port++) {
        for (size_t i = 0; i < ARRAY_LENGTH(ports->numbers[port]); i++) {
            int fd = descriptors_take(listeners, ports->numbers[port][i]);
            if (fd >= 0 &&
                !(port == ADMIN_PORT_TOOLS ? tools_socket_start(fd)
                                           : http_server_start(fd, false, endpoints[port])))
                return error_set(error, "out of memory");
        }
    }
    return true;
}
