#include "admin/admin.h"

#include "admin/caller.h"
#include "admin/config_dump.h"
#include "admin/http_server.h"
#include "admin/metrics.h"
#include "admin/tools_socket.h"
#include "log/log.h"
#include "process/lifecycle.h"
#include "process/readiness.h"
#include "settings/settings.h"
#include "telemetry/series.h"

bool admin_describe_readiness(struct buffer *out)
{
    /* All endpoints stay up, so that a drain can be watched. */
    bool draining = lifecycle_stage() >= LIFECYCLE_DRAINING;
    bool ready = !draining && readiness_is_ready();
    buffer_append_text(out, ready      ? "ready"
                            : draining ? "not ready, draining"
                                       : "not ready, pending: ");
    if (!draining)
        readiness_describe(out);
    return ready;
}

static void serve_readiness(UNUSED const struct http_request *request,
                            struct http_response *response)
{
    if (!admin_describe_readiness(&response->body))
        response->status = HTTP_STATUS_INTERNAL_SERVER_ERROR;
    buffer_append_text(&response->body, "\n");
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
            LOG_FIELDS(LOG_INFO, LOG_ADMIN, "log level changed", LOG_TEXT("filter", filter));
        http_response_printf(response, HTTP_STATUS_OK, "current log level is %s\n", filter);
    }
    buffer_free(&level);
}

static void quit(void)
{
    lifecycle_enter(LIFECYCLE_STOPPING);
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

static bool serve(const char *setting, const char *address, const struct endpoint *endpoints,
                  struct error *error)
{
    return !*address || http_server_start(address, endpoints, error) ||
           error_prefix(error, "%s", setting);
}

bool admin_start(struct error *error)
{
    return series_start(error) && tools_socket_start(error) &&
           serve("readinessAddress", settings.readiness_address, readiness_endpoints, error) &&
           serve("statsAddress", settings.stats_address, stats_endpoints, error) &&
           serve("adminAddress", settings.admin_address, admin_endpoints, error);
}
