#include "admin/status.h"

#include "admin/missing_policies.h"
#include "admin/report.h"
#include "base/clock.h"
#include "base/name.h"
#include "identity/credential_audit.h"
#include "pod/pod_store.h"
#include "process/confinement.h"
#include "process/landlock.h"
#include "process/open_descriptors.h"
#include "proxy/proxy.h"
#include "proxy/site.h"
#include "settings/settings.h"
#include "source/file/config_source.h"
#include "source/sources.h"
#include "tls/tls_context.h"
#include "json/json_text.h"

#include <sys/resource.h>
#include <unistd.h>

struct listing {
    json_t *rows;
    json_int_t count; /* the unlisted too */
    const char *pod;
    size_t limit;
};

/* Counts a row, and says whether to make it. */
static bool wants(struct listing *listing, const char *namespace, const char *name)
{
    if (*listing->pod && !name_is_called(listing->pod, namespace, name))
        return false;
    return (size_t)listing->count++ < listing->limit;
}

static json_t *pod_title(const char *namespace, const char *name)
{
    struct error title;
    error_set(&title, "%s/%s", namespace, name);
    return json_text(title.text);
}

/* `served` is NULL for a pod that could not be enrolled. */
static void add_pod(struct listing *listing, const struct pod_spec *pod, const struct pod *served)
{
    if (!wants(listing, pod->namespace, pod->name))
        return;
    const struct mesh *mesh = mesh_lock();
    const struct workload *record =
        mesh_find_local(mesh, pod->name, pod->namespace, pod->service_account);
    json_t *addresses = json_array();
    for (size_t i = 0; record && i < record->ip_count; i++)
        json_append(&addresses, json_string(ip_text(&record->ips[i]).text));
    const char *state = !served ? "pending" : record ? "served" : "no record";
    const char *place = !served || served->has_namespace              ? "namespace"
                        : served->is_self || sources.pods == PODS_OWN ? "own pod"
                                                                      : "host";
    json_append(&listing->rows,
                json_pack("{so so ss ss so so sb so}", "pod", pod_title(pod->namespace, pod->name),
                          "uid", json_text(pod->uid), "state", state, "place", place, "addresses",
                          addresses, "identity",
                          json_optional_text(record ? record->labels.identity : NULL),
                          "keepsSource", served && served->keeps_source, "missingPolicies",
                          missing_policies_json(mesh, record)));
    mesh_unlock();
}

static void list_pods(struct listing *listing)
{
    for (size_t i = 0; i < report.pending_pod_count; i++)
        add_pod(listing, &report.pending_pods[i], NULL);
    for (const struct pod *pod = NULL; (pod = pod_store_next(pod));)
        add_pod(listing, &POD_NAMES(pod), pod);
}

static json_t *certificate_fault(const struct cert_listing *entry, int64_t now_ms)
{
    struct error fault;
    if (entry->credential && !credential_audit(entry->credential, now_ms, &fault))
        return json_text(fault.text);
    return json_optional_text(report_key_fault(entry->key));
}

static bool add_certificate(const struct cert_listing *entry, void *rows)
{
    static const char *const states[] = {
        [CERT_AVAILABLE] = "available", [CERT_PENDING] = "pending", [CERT_UNAVAILABLE] = "failed"};
    const struct credential *credential = entry->credential;
    int64_t now_ms = clock_wall_ms();
    json_append(
        rows,
        json_pack("{so so ss so so so so so so}", "key", json_text(entry->key), "identity",
                  json_text(credential ? credential_identity(credential) : entry->key), "state",
                  states[entry->state], "cause", json_optional_text(entry->cause), "lastFailure",
                  json_optional_text(entry->failure), "cure", json_optional_text(entry->cure),
                  "fault", certificate_fault(entry, now_ms), "ageSeconds",
                  credential ? json_integer((now_ms - credential_start_ms(credential)) / 1000)
                             : json_null(),
                  "secondsLeft",
                  credential ? json_integer((credential_expiry_ms(credential) - now_ms) / 1000)
                             : json_null()));
    return true;
}

static const char *const directions[] = {"outbound", "inbound"};

static void add_tunnel(struct listing *listing, const struct pod *pod, const struct tunnel *tunnel)
{
    struct tunnel_view view = tunnel_view(tunnel);
    struct h2_view session = h2_view(tunnel_h2(tunnel));
    struct h2_windows windows = h2_windows(tunnel_h2(tunnel));
    const char *state = view.is_retired ? "retired" : view.tls ? "open" : "connecting";
    json_append(
        &listing->rows,
        json_pack("{sI so ss ss sb ss so so sI sI sI sI sI sI}", "id", (json_int_t)view.id, "pod",
                  pod_title(pod->namespace, pod->name), "direction", directions[view.is_server],
                  "state", state, "inner", view.is_inner, "peer", address_text(&view.peer).text,
                  "identity", json_optional_text(view.tls ? tls_peer_identity(view.tls) : NULL),
                  "cipher", json_optional_text(view.tls ? tls_cipher_name(view.tls) : NULL),
                  "streams", (json_int_t)session.stream_count, "blockedStreams",
                  (json_int_t)windows.blocked_streams, "roundTripMicroseconds",
                  (json_int_t)session.round_trip_us, "sendWindow", (json_int_t)session.send_window,
                  "receiveWindow", (json_int_t)windows.receive, "largestStreamWindow",
                  (json_int_t)windows.largest_stream));
}

static void list_tunnels(void *listing)
{
    for (const struct site *site = NULL; (site = site_next(site));)
        for (const struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));)
            if (wants(listing, site->pod->namespace, site->pod->name))
                add_tunnel(listing, site->pod, tunnel);
}

static void add_flow(void *context, const struct pod *pod, const struct flow_facts *facts,
                     const struct byte_counts *bytes)
{
    struct listing *listing = context;
    if (!wants(listing, pod->namespace, pod->name))
        return;
    bool tunnelled_in = facts->inbound && facts->authority.port && !facts->authority_hostname;
    json_append(
        &listing->rows,
        json_pack("{so ss ss ss ss so so so sI sI sI}", "pod", pod_title(pod->namespace, pod->name),
                  "direction", directions[facts->inbound], "protocol",
                  route_protocol_name(facts->protocol), "source", address_text(&facts->source).text,
                  "destination",
                  address_text(tunnelled_in ? &facts->authority : &facts->original).text, "nextHop",
                  json_optional_text(facts->inbound ? NULL : address_text(&facts->actual).text),
                  "service", json_optional_text(facts->service ? facts->service->hostname : NULL),
                  "peerIdentity", json_optional_text(facts->peer_identity), "ageSeconds",
                  (json_int_t)(worker_now_ms() - facts->start_ms) / 1000, "bytesSent",
                  (json_int_t)bytes->sent, "bytesReceived", (json_int_t)bytes->received));
}

static json_t *process_json(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    json_t *carrier = json_pack("{si sI si sI}", "pid", (int)getpid(), "capabilities",
                                (json_int_t)confinement_capabilities(), "landlockVersion",
                                landlock_version(), "deaths", (json_int_t)report.carrier_deaths);
    return json_pack("{si sI sb sI sI sI so}", "workers", (int)workers_count(), "capabilities",
                     (json_int_t)report.capabilities, "systemCallFilter",
                     settings.system_call_filter, "openDescriptors",
                     (json_int_t)open_descriptors_count(), "descriptorLimit",
                     (json_int_t)limit.rlim_cur, "bufferedBytes", (json_int_t)queue_total_bytes(),
                     "carrier", carrier);
}

static json_t *file_json(void)
{
    const struct config_file *file = config_source_file();
    if (!file)
        return json_null();
    return json_pack("{so ss so}", "path", json_text(file->path), "digest", file->digest,
                     "captureFault", json_optional_text(report.capture_fault));
}

json_t *status_json(const char *pod, size_t limit)
{
    limit = MIN(limit, STATUS_MOST_LISTED);
    struct listing pods = {.rows = json_array(), .pod = pod, .limit = SIZE_MAX};
    json_t *certificates = json_array();
    struct listing tunnels = {.rows = json_array(), .pod = pod, .limit = limit};
    struct listing flows = {.rows = json_array(), .pod = pod, .limit = limit};
    list_pods(&pods);
    if (!cert_store_list(clock_wall_ms(), add_certificate, &certificates))
        json_append(&certificates, NULL);
    workers_call(list_tunnels, &tunnels);
    proxy_visit_flows(add_flow, &flows);
    return json_pack("{ss sb ss so so s{ss sb ss} so so sI so sI so}", "version", HBONED_VERSION,
                     "ready", report.is_ready, "readiness", report.readiness, "file", file_json(),
                     "process", process_json(), "tls", "library", tls_library_name(), "fipsMode",
                     tls_library_is_fips(), "compliancePolicy", settings.compliance_policy, "pods",
                     pods.rows, "certificates", certificates, "tunnelCount", tunnels.count,
                     "tunnels", tunnels.rows, "flowCount", flows.count, "flows", flows.rows);
}
