#include "admin/metrics.h"

#include "admin/report.h"
#include "base/clock.h"
#include "identity/cert_store.h"
#include "log/log.h"
#include "pod/pod_store.h"
#include "settings/settings.h"
#include "telemetry/counters.h"
#include "telemetry/scrape.h"
#include "telemetry/series.h"

#include <sys/resource.h>

struct metrics {
    struct http_source source;
    struct page page;
    struct scrape *scrape;
};

struct counter_family {
    const char *name;
    enum metric_type type;
    const char *help;
    enum counter counter;
    enum counter inbound; /* if set, `counter` is the outbound one, and both have a reporter */
};

static const struct counter_family counter_families[] = {
    {"istio_tcp_sockets_open", METRIC_GAUGE, "Sockets that are open.", COUNTER_SOCKETS_OUTBOUND,
     .inbound = COUNTER_SOCKETS_INBOUND},
    {"istio_crl_policy_rejections_total", METRIC_COUNTER,
     "Tunnels refused or cut for a revoked certificate.", COUNTER_REVOKED_OUTBOUND,
     .inbound = COUNTER_REVOKED_INBOUND},
    {"hboned_tunnels_open", METRIC_GAUGE, "HBONE tunnels that are open.", COUNTER_TUNNELS_OUTBOUND,
     .inbound = COUNTER_TUNNELS_INBOUND},
    {"hboned_pool_hits_total", METRIC_COUNTER, "Connections that took an existing tunnel.",
     .counter = COUNTER_POOL_HITS},
    {"hboned_pool_dials_total", METRIC_COUNTER, "Tunnels dialled.", .counter = COUNTER_POOL_DIALS},
    {"hboned_handover_available", METRIC_GAUGE, "1 if a successor could take the live connections.",
     .counter = COUNTER_HANDOVER_AVAILABLE},
    {"hboned_worker_moves_total", METRIC_COUNTER,
     "Tunnels and plain connections that moved from a busy worker to another.",
     .counter = COUNTER_WORKER_MOVES},
    {"hboned_retries_total", METRIC_COUNTER, "Further attempts to set up a connection.",
     .counter = COUNTER_RETRIES},
    {"hboned_buffer_budget_resets_total", METRIC_COUNTER,
     "Connections and tunnels that were reset to stay within the buffer budget.",
     .counter = COUNTER_BUDGET_RESETS},
    {"hboned_certificate_renewal_failures_total", METRIC_COUNTER,
     "Failed attempts to fetch or reload a certificate.", .counter = COUNTER_CERTIFICATE_FAILURES},
    {"hboned_metrics_overflow_total", METRIC_COUNTER,
     "Connections and DNS queries that are in no series, because of the cap.",
     .counter = COUNTER_SERIES_OVERFLOW},
};

static void add_own_counters(void *totals)
{
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        ((int64_t *)totals)[i] += counters[i];
}

static void write_counters(struct page *page)
{
    int64_t totals[COUNTER_COUNT] = {0};
    memcpy(totals, report.counters, sizeof totals);
    add_own_counters(totals);
    workers_call(add_own_counters, totals);
    for (size_t i = 0; i < ARRAY_LENGTH(counter_families); i++) {
        const struct counter_family *family = &counter_families[i];
        page_family(page, family->name, family->type, family->help);
        /* Workers are read in turn, so a gauge whose subject moves between them can dip. */
        page_sample(page, NULL, family->inbound ? "reporter" : NULL, "source",
                    (uint64_t)MAX(totals[family->counter], 0));
        if (family->inbound)
            page_sample(page, NULL, "reporter", "destination",
                        (uint64_t)MAX(totals[family->inbound], 0));
    }
}

static void write_build(struct page *page)
{
    struct buffer labels = {0};
    page_label(&labels, "component", "ztunnel");
    page_family(page, "istio_build", METRIC_GAUGE, "The Istio release that the proxy is part of.");
    page_sample(page, &labels, "tag", settings.istio_version, 1);
    buffer_free(&labels);
    page_family(page, "hboned_build_info", METRIC_GAUGE, "The proxy's own version.");
    page_sample(page, NULL, "version", HBONED_VERSION, 1);
}

static void write_xds(struct page *page)
{
    const struct xds_statistics *xds = &report.xds;
    page_family(page, "istio_xds_connection_terminations_total", METRIC_COUNTER,
                "Streams to the xDS server that ended.");
    for (size_t i = 0; i < XDS_TERMINATION_COUNT; i++)
        page_sample(page, NULL, "reason", xds->terminations[i].reason, xds->terminations[i].count);
    page_family(page, "istio_xds_message_total", METRIC_COUNTER, "Messages from the xDS server.");
    for (size_t i = 0; i < XDS_SUBSCRIPTION_COUNT; i++)
        page_sample(page, NULL, "url", xds->received[i].url, xds->received[i].messages);
    page_family(page, "istio_xds_message_bytes_total", METRIC_COUNTER,
                "Bytes in messages from the xDS server.");
    for (size_t i = 0; i < XDS_SUBSCRIPTION_COUNT; i++)
        page_sample(page, NULL, "url", xds->received[i].url, xds->received[i].bytes);
}

static void write_pods(struct page *page)
{
    size_t served = 0;
    for (const struct pod *pod = NULL; (pod = pod_store_next(pod));)
        served += !pod->is_self;
    page_single(page, "workload_manager_active_proxy_count", METRIC_GAUGE, "Pods that are served.",
                served);
    page_single(page, "workload_manager_pending_proxy_count", METRIC_GAUGE,
                "Pods that could not be enrolled yet.", report.zds.pending);
    page_single(page, "workload_manager_proxies_started_total", METRIC_COUNTER,
                "Pods that istio-cni added.", report.zds.started);
    page_single(page, "workload_manager_proxies_stopped_total", METRIC_COUNTER,
                "Pods that istio-cni removed.", report.zds.stopped);
}

static bool write_expiry(const struct cert_listing *listing, void *page)
{
    if (!listing->credential)
        return true;
    struct buffer labels = {0};
    const char *identity = credential_identity(listing->credential);
    page_label(&labels, "identity", identity);
    /* Several local workloads can have one identity and a certificate each. */
    page_sample(page, &labels, strcmp(listing->key, identity) != 0 ? "workload" : NULL,
                listing->key, (uint64_t)MAX(credential_expiry_ms(listing->credential) / 1000, 0));
    buffer_free(&labels);
    return true;
}

/* Each is the sum of both processes', but the limit, which each has for itself. */
static void write_processes(struct page *page)
{
    struct process_counts own = process_counts();
    const struct process_counts *keepers = &report.process;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        page_single(page, "process_max_fds", METRIC_GAUGE, "The limit on descriptors.",
                    limit.rlim_cur);
    if (own.open_descriptors > 0)
        page_single(page, "process_open_fds", METRIC_GAUGE, "Descriptors that are open.",
                    own.open_descriptors + keepers->open_descriptors);
    page_single(page, "hboned_memory_reserve_used_bytes", METRIC_GAUGE,
                "Memory taken from the reserve, because an allocation failed.",
                own.reserve_used_bytes + keepers->reserve_used_bytes);
    page_single(page, "hboned_log_dropped_lines_total", METRIC_COUNTER,
                "Log lines dropped because the output did not keep up.",
                own.dropped_log_lines + keepers->dropped_log_lines);
    page_single(page, "hboned_refused_system_calls_total", METRIC_COUNTER,
                "System calls that failed because the filter does not list them.",
                own.refused_calls + keepers->refused_calls);
    page_single(page, "hboned_failed_checks_total", METRIC_COUNTER,
                "Faults that the daemon found in its own logic.",
                own.failed_checks + keepers->failed_checks);
    page_single(page, "hboned_carrier_deaths_total", METRIC_COUNTER,
                "Times that the process which carries the traffic has died.",
                report.carrier_deaths);
}

static void write_daemon(struct page *page)
{
    write_build(page);
    write_counters(page);
    write_xds(page);
    write_pods(page);
    write_processes(page);
    page_family(page, "hboned_certificate_expiry_timestamp_seconds", METRIC_GAUGE,
                "When a certificate's chain runs out, in Unix time.");
    page->text->failed |= !cert_store_list(clock_wall_ms(), write_expiry, page);
    page_single(page, "hboned_buffered_bytes", METRIC_GAUGE,
                "Memory in buffers for bytes that wait to be passed on.", queue_total_bytes());
    page_single(page, "hboned_metrics_series", METRIC_GAUGE,
                "Sets of workload labels that are being counted.", series_count());
}

static bool produce(struct http_source *source, struct buffer *body)
{
    struct metrics *metrics = CONTAINER_OF(source, struct metrics, source);
    struct page *page = &metrics->page;
    page->text = body;
    if (scrape_write_next(metrics->scrape, page))
        return true;
    page_end(page);
    return false;
}

static void metrics_free(struct http_source *source)
{
    struct metrics *metrics = CONTAINER_OF(source, struct metrics, source);
    scrape_free(metrics->scrape);
    free(metrics);
}

void metrics_serve(bool open_metrics, struct http_response *response)
{
    series_refresh();
    struct scrape *scrape = scrape_new();
    struct metrics *metrics = scrape ? malloc(sizeof *metrics) : NULL;
    if (!metrics) {
        scrape_free(scrape);
        response->body.failed = true;
        return;
    }
    *metrics = (struct metrics){{produce, metrics_free, .held_bytes = scrape_bytes(scrape)},
                                {.text = &response->body, .open_metrics = open_metrics},
                                scrape};
    write_daemon(&metrics->page);
    response->source = &metrics->source;
}
