#include "telemetry/dns_metrics.h"

#include "base/name.h"

#include <arpa/nameser.h>

static const int64_t bounds_us[SERIES_DNS_BUCKETS] = {500,     1000,    10000,    100000,
                                                      1000000, 5000000, INT64_MAX};
static const char *const bound_names[SERIES_DNS_BUCKETS] = {"0.0005", "0.001", "0.01", "0.1",
                                                            "1.0",    "5.0",   "+Inf"};

/* A pod chooses the type, so rare ones share a value. */
static const char *type_name(uint16_t type)
{
    static const char *const names[] = {
        [ns_t_a] = "a",     [ns_t_ns] = "ns",   [ns_t_cname] = "cname", [ns_t_soa] = "soa",
        [ns_t_ptr] = "ptr", [ns_t_mx] = "mx",   [ns_t_txt] = "txt",     [ns_t_aaaa] = "aaaa",
        [ns_t_srv] = "srv", [ns_t_ds] = "ds",   [ns_t_naptr] = "naptr", [64] = "svcb",
        [65] = "https",     [ns_t_any] = "any", [ns_t_caa] = "caa",
    };
    return type < ARRAY_LENGTH(names) ? names[type] : NULL;
}

static struct payer payer_for(const struct workload *source)
{
    return (struct payer){.workload = source ? source->labels.identity : NULL};
}

struct dns_series *dns_metrics_open(const struct workload *source, uint16_t type, bool over_tcp)
{
    struct labels labels = {0};
    labels_set(&labels, LABEL_QUERY_TYPE, type_name(type));
    labels_set(&labels, LABEL_PROTOCOL, over_tcp ? "tcp" : "udp");
    labels_set(&labels, LABEL_SOURCE + END_CANONICAL_SERVICE,
               source ? source->labels.canonical_name : NULL);
    labels_set(&labels, LABEL_SOURCE + END_CANONICAL_REVISION,
               source ? source->labels.canonical_revision : NULL);
    union counts *counts = series_acquire(SERIES_DNS, &labels, &(struct subjects){.source = source},
                                          payer_for(source));
    counts->dns.requests++;
    return (struct dns_series *)counts;
}

void dns_metrics_forwarded(struct dns_series *series, bool failed, int64_t duration_us)
{
    struct dns_counts *counts = &((union counts *)series)->dns;
    size_t bucket = 0;
    while (duration_us > bounds_us[bucket])
        bucket++;
    counts->forwarded++;
    counts->failed += failed;
    counts->durations[bucket]++;
    counts->duration_sum_us += (uint64_t)duration_us;
}

void dns_metrics_close(struct dns_series *series)
{
    series_release((union counts *)series);
}

void dns_metrics_on_demand(const struct workload *source, const struct workload *destination,
                           const char *hostname)
{
    const char *name = name_intern(hostname);
    struct labels labels = {0};
    labels_set_end(&labels, LABEL_SOURCE, source, source ? source->labels.identity : NULL);
    labels_set(&labels, LABEL_HOSTNAME, name);
    struct subjects subjects = {.source = source, .destination = destination};
    union counts *counts =
        series_acquire(SERIES_ON_DEMAND_DNS, &labels, &subjects, payer_for(source));
    counts->lookups++;
    series_release(counts);
    name_unref(name);
}

static void write_requests(struct page *page, const struct series_row *row)
{
    page_sample(page, &row->text, NULL, NULL, row->totals.dns.requests);
}

static void write_forwarded(struct page *page, const struct series_row *row)
{
    page_sample(page, &row->text, NULL, NULL, row->totals.dns.forwarded);
}

static void write_failed(struct page *page, const struct series_row *row)
{
    page_sample(page, &row->text, NULL, NULL, row->totals.dns.failed);
}

static void write_lookups(struct page *page, const struct series_row *row)
{
    page_sample(page, &row->text, NULL, NULL, row->totals.lookups);
}

static void write_durations(struct page *page, const struct series_row *row)
{
    page_histogram(page, &row->text, bound_names, row->totals.dns.durations, SERIES_DNS_BUCKETS,
                   row->totals.dns.duration_sum_us);
}

const struct series_family dns_families[] = {
    {"istio_dns_requests_total", METRIC_COUNTER, "Queries from pods.", SERIES_DNS, write_requests},
    {"istio_dns_upstream_requests_total", METRIC_COUNTER, "Queries passed on to the name servers.",
     SERIES_DNS, write_forwarded},
    {"istio_dns_upstream_failures_total", METRIC_COUNTER,
     "Passed-on queries that got no reply, or an error other than NXDOMAIN.", SERIES_DNS,
     write_failed},
    {"istio_dns_upstream_request_duration_seconds", METRIC_HISTOGRAM,
     "Time spent waiting for the name servers.", SERIES_DNS, write_durations},
    {"istio_on_demand_dns_total", METRIC_COUNTER,
     "Connections to endpoints that have only a hostname.", SERIES_ON_DEMAND_DNS, write_lookups},
    {0},
};
