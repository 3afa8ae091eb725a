#include "telemetry/traffic.h"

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

static union counts *acquire_for(const struct flow_facts *facts, struct payer payer)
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
    return series_acquire(SERIES_TRAFFIC, &labels, &subjects, payer);
}

/* A peer that the mesh does not know describes itself, and could say another thing each time. Past
 * its allowance it is counted by its identity alone. A moved flow's records only look like that. */
static union counts *acquire_series(const struct flow_facts *facts, bool is_inherited)
{
    const struct workload *local =
        facts->inbound ? facts->destination_workload : facts->source_workload;
    const struct workload *peer =
        facts->inbound ? facts->source_workload : facts->destination_workload;
    bool is_claimed = !is_inherited && peer && !*peer->record.key;
    struct payer payer = {local ? local->labels.identity : NULL,
                          is_claimed ? facts->peer_identity : NULL};
    union counts *counts = acquire_for(facts, payer);
    if (counts)
        return counts;
    struct flow_facts proven = *facts;
    *(facts->inbound ? &proven.source_workload : &proven.destination_workload) = NULL;
    return acquire_for(&proven, (struct payer){.workload = payer.workload});
}

void traffic_on_event(const struct flow_event *event)
{
    enum flow_event_kind kind = event->kind;
    if (kind == FLOW_EVENT_REFUSED || kind == FLOW_EVENT_AUDITED)
        return;
    union counts *counts = kind == FLOW_EVENT_CLOSED
                               ? CONTAINER_OF(*event->series_bytes, union counts, traffic.bytes)
                               : acquire_series(event->facts, kind == FLOW_EVENT_INHERITED);
    *event->series_bytes = &counts->traffic.bytes;
    /* As in ztunnel, a flow that fails counts as opened too. */
    counts->traffic.opened += kind == FLOW_EVENT_OPENED || kind == FLOW_EVENT_FAILED;
    if (kind == FLOW_EVENT_CLOSED || kind == FLOW_EVENT_FAILED) {
        counts->traffic.closed[flag_for(event->reason)]++;
        series_release(counts);
    }
}

void traffic_leave_worker(struct byte_counts *series_bytes)
{
    series_release(CONTAINER_OF(series_bytes, union counts, traffic.bytes));
}

struct byte_counts *traffic_join_worker(const struct flow_facts *facts,
                                        const struct byte_counts *series_bytes)
{
    struct subjects subjects = {facts->source_workload, facts->destination_workload,
                                facts->service};
    return &series_acquire_like(CONTAINER_OF(series_bytes, union counts, traffic.bytes), &subjects)
                ->traffic.bytes;
}

static void write_sample(struct page *page, const struct series_row *row, enum response_flag flag,
                         uint64_t number)
{
    page_sample(page, &row->text, "response_flags", flag_names[flag], number);
}

static void write_opened(struct page *page, const struct series_row *row)
{
    write_sample(page, row, FLAG_NONE, row->totals.traffic.opened);
}

static void write_failed(struct page *page, const struct series_row *row)
{
    for (unsigned flag = FLAG_NONE + 1; flag < SERIES_RESPONSE_FLAGS; flag++)
        if (row->totals.traffic.closed[flag] > 0)
            write_sample(page, row, flag, row->totals.traffic.closed[flag]);
}

static void write_closed(struct page *page, const struct series_row *row)
{
    write_sample(page, row, FLAG_NONE, row->totals.traffic.closed[FLAG_NONE]);
    write_failed(page, row);
}

/* Flows count from the local pod's view, and Istio from the server's. */
static struct byte_counts servers_bytes(const struct series_row *row)
{
    struct byte_counts bytes = row->totals.traffic.bytes;
    if (row->labels.values[LABEL_REPORTER] == reporter_inbound)
        return bytes;
    return (struct byte_counts){.sent = bytes.received, .received = bytes.sent};
}

static void write_received(struct page *page, const struct series_row *row)
{
    write_sample(page, row, FLAG_NONE, servers_bytes(row).received);
}

static void write_sent(struct page *page, const struct series_row *row)
{
    write_sample(page, row, FLAG_NONE, servers_bytes(row).sent);
}

const struct series_family traffic_families[] = {
    {"istio_tcp_connections_opened_total", METRIC_COUNTER, "Connections opened.", SERIES_TRAFFIC,
     write_opened},
    {"istio_tcp_connections_closed_total", METRIC_COUNTER,
     "Connections closed, failed ones included.", SERIES_TRAFFIC, write_closed},
    {"istio_tcp_connections_failed_total", METRIC_COUNTER, "Connections that failed.",
     SERIES_TRAFFIC, write_failed},
    {"istio_tcp_received_bytes_total", METRIC_COUNTER, "Bytes from clients to servers.",
     SERIES_TRAFFIC, write_received},
    {"istio_tcp_sent_bytes_total", METRIC_COUNTER, "Bytes from servers to clients.", SERIES_TRAFFIC,
     write_sent},
    {0},
};
