#include "telemetry/traffic.h"

#include "telemetry/series.h"

enum response_flag {
    FLAG_NONE,
    FLAG_DENY,
    FLAG_CONNECT,
    FLAG_TLS,
    FLAG_HTTP2,
    FLAG_NETWORK_POLICY,
    FLAG_IDENTITY,
    FLAG_REVOKED,
};

static const char *const flag_names[SERIES_RESPONSE_FLAGS] = {
    [FLAG_NONE] = "-",
    [FLAG_DENY] = "DENY",
    [FLAG_CONNECT] = "CONNECT",
    [FLAG_TLS] = "TLS_FAILURE",
    [FLAG_HTTP2] = "H2_HANDSHAKE_FAILURE",
    [FLAG_NETWORK_POLICY] = "NETWORK_POLICY",
    [FLAG_IDENTITY] = "IDENTITY_ERROR",
    [FLAG_REVOKED] = "CERT_REVOKED",
};
static const char reporter_outbound[] = "source";
static const char reporter_inbound[] = "destination";

static enum response_flag flag_for(enum reason reason)
{
    switch (reason) {
    case REASON_NONE:
    case REASON_RESET: /* many applications end their connections this way */
        return FLAG_NONE;
    case REASON_DENIED:
        return FLAG_DENY;
    case REASON_TLS:
    case REASON_WRONG_IDENTITY:
        return FLAG_TLS;
    case REASON_HTTP2:
    case REASON_REFUSED_STREAM:
        return FLAG_HTTP2;
    case REASON_TUNNEL_BLOCKED:
        return FLAG_NETWORK_POLICY;
    case REASON_NO_CERTIFICATE:
        return FLAG_IDENTITY;
    case REASON_REVOKED:
        return FLAG_REVOKED;
    case REASON_BAD_REQUEST:
    case REASON_NOT_READY:
    case REASON_NO_ROUTE:
    case REASON_CONNECT_FAILED:
    case REASON_BAD_STATUS:
    case REASON_TIMEOUT:
    case REASON_TUNNEL_LOST:
    case REASON_OVERLOADED:
    case REASON_STOPPED:
        break;
    }
    return FLAG_CONNECT;
}

static void set_end(struct labels *labels, enum label end, const struct workload *workload,
                    const char *identity)
{
    labels_set_end(labels, end, workload, identity);
    labels_set(labels, end + END_REGION, workload ? workload->labels.region : NULL);
    labels_set(labels, end + END_ZONE, workload ? workload->labels.zone : NULL);
}

struct traffic_series *traffic_open(const struct flow_facts *facts, bool inherited)
{
    const struct service *service = facts->service;
    struct labels labels = {0};
    labels_set(&labels, LABEL_REPORTER, facts->inbound ? reporter_inbound : reporter_outbound);
    labels_set(&labels, LABEL_PROTOCOL, "tcp");
    labels_set(&labels, LABEL_SECURITY, facts->protocol == ROUTE_TCP ? NULL : "mutual_tls");
    set_end(&labels, LABEL_SOURCE, facts->source_workload, flow_facts_source_identity(facts));
    set_end(&labels, LABEL_DESTINATION, facts->destination_workload,
            flow_facts_destination_identity(facts));
    labels_set(&labels, LABEL_SERVICE, service ? service->hostname : NULL);
    labels_set(&labels, LABEL_SERVICE_NAMESPACE, service ? service->namespace : NULL);
    labels_set(&labels, LABEL_SERVICE_NAME, service ? service->name : NULL);

    struct subjects subjects = {facts->source_workload, facts->destination_workload, service};
    union counts *counts = series_acquire(SERIES_TRAFFIC, &labels, &subjects);
    counts->traffic.opened += !inherited;
    return (struct traffic_series *)counts;
}

struct byte_counts *traffic_bytes(struct traffic_series *series)
{
    return &((union counts *)series)->traffic.bytes;
}

void traffic_close(struct traffic_series *series, enum reason reason)
{
    union counts *counts = (union counts *)series;
    counts->traffic.closed[flag_for(reason)]++;
    series_release(counts);
}

static void write_sample(struct page *page, const struct series_row *row, enum response_flag flag,
                         uint64_t number)
{
    page_sample(page, &row->text, "response_flags", flag_names[flag], number);
}

static void write_closed(struct page *page, const struct series_row *rows, size_t count,
                         enum response_flag first)
{
    for (const struct series_row *row = rows; row < rows + count; row++)
        for (unsigned flag = first; flag < SERIES_RESPONSE_FLAGS; flag++)
            if (flag == FLAG_NONE || row->totals->traffic.closed[flag] > 0)
                write_sample(page, row, flag, row->totals->traffic.closed[flag]);
}

/* Flows count from the local pod's view, and Istio from the server's. */
static void write_bytes(struct page *page, const struct series_row *rows, size_t count,
                        bool by_server)
{
    for (const struct series_row *row = rows; row < rows + count; row++) {
        const struct byte_counts *bytes = &row->totals->traffic.bytes;
        bool pod_is_server = row->labels->values[LABEL_REPORTER] == reporter_inbound;
        write_sample(page, row, FLAG_NONE,
                     pod_is_server == by_server ? bytes->sent : bytes->received);
    }
}

void traffic_write(struct page *page)
{
    struct series_row *rows;
    size_t count = series_rows(SERIES_TRAFFIC, &rows, &page->text.failed);
    if (count > 0) {
        page_family(page, "istio_tcp_connections_opened_total", METRIC_COUNTER,
                    "Connections opened.");
        for (size_t i = 0; i < count; i++)
            write_sample(page, &rows[i], FLAG_NONE, rows[i].totals->traffic.opened);
        page_family(page, "istio_tcp_connections_closed_total", METRIC_COUNTER,
                    "Connections closed, failed ones included.");
        write_closed(page, rows, count, FLAG_NONE);
        page_family(page, "istio_tcp_connections_failed_total", METRIC_COUNTER,
                    "Connections that failed.");
        write_closed(page, rows, count, FLAG_NONE + 1);
        page_family(page, "istio_tcp_received_bytes_total", METRIC_COUNTER,
                    "Bytes from clients to servers.");
        write_bytes(page, rows, count, false);
        page_family(page, "istio_tcp_sent_bytes_total", METRIC_COUNTER,
                    "Bytes from servers to clients.");
        write_bytes(page, rows, count, true);
    }
    series_rows_free(rows, count);
}
