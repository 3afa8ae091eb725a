#include "admin/state_json.h"

#include "admin/report.h"
#include "base/clock.h"
#include "base/name.h"
#include "identity/cert_store.h"
#include "pod/pod_store.h"
#include "proxy/proxy.h"
#include "json/json_text.h"

#include <openssl/base64.h>

/* What a worker copies of a flow, so that it does no formatting. */
struct flow_copy {
    const char *pod_uid; /* both are references to names */
    const char *service;
    bool inbound;
    enum route_protocol protocol;
    struct address source;
    struct address original;
    struct address actual;
};

static json_t *time_json(int64_t wall_ms)
{
    time_t seconds = wall_ms / 1000;
    struct tm parts;
    char text[64];
    bool written = gmtime_r(&seconds, &parts) && strftime(text, sizeof text, "%FT%TZ", &parts) > 0;
    return written ? json_string(text) : NULL;
}

static json_t *base64_json(const char *text)
{
    size_t length = strlen(text);
    size_t size;
    uint8_t *encoded = EVP_EncodedLength(&size, length) ? malloc(size) : NULL;
    if (!encoded)
        return NULL;
    json_t *json =
        json_stringn((char *)encoded, EVP_EncodeBlock(encoded, (const uint8_t *)text, length));
    free(encoded);
    return json;
}

static bool add_certificate(const struct cert_description *certificate, void *list)
{
    json_t *json = json_pack("{so ss so so}", "pem", base64_json(certificate->pem), "serialNumber",
                             certificate->serial, "validFrom", time_json(certificate->start_ms),
                             "expirationTime", time_json(certificate->expiry_ms));
    json_append(list, json);
    return true;
}

static json_t *part_json(const struct credential *credential, enum credential_part part)
{
    json_t *list = json_array();
    if (credential && !credential_describe(credential, part, add_certificate, &list))
        json_append(&list, NULL);
    return list;
}

static bool add_credential(const struct cert_listing *listing, void *list)
{
    const struct credential *credential = listing->credential;
    struct error state;
    if (listing->state == CERT_UNAVAILABLE)
        error_set(&state, "Unavailable: %s", listing->cause);
    else
        error_set(&state, "%s", listing->state == CERT_AVAILABLE ? "Available" : "Initializing");
    json_t *json =
        json_pack("{so so so so}", "identity",
                  json_text(credential ? credential_identity(credential) : listing->key), "state",
                  json_text(state.text), "certChain", part_json(credential, CREDENTIAL_CHAIN),
                  "rootCerts", part_json(credential, CREDENTIAL_ROOTS));
    json_append(list, json);
    return true;
}

json_t *state_json_certificates(void)
{
    json_t *list = json_array();
    if (!cert_store_list(clock_wall_ms(), add_credential, &list))
        json_append(&list, NULL);
    return list;
}

/* Borrowed from `pods`; NULL if it has no such pod. */
static json_t *find_pod(json_t *pods, const char *uid)
{
    json_t *key = json_text(uid);
    json_t *pod = json_object_get(pods, json_string_value(key));
    json_decref(key);
    return pod;
}

static void add_pod(json_t **pods, const char *state, const struct pod_spec *pod)
{
    json_t *key = json_text(pod->uid);
    json_t *json =
        json_pack("{ss s{so so so} s{s[] s[]}}", "state", state, "info", "name",
                  json_text(pod->name), "namespace", json_text(pod->namespace), "serviceAccount",
                  json_text(pod->service_account), "connections", "inbound", "outbound");
    json_put(pods, json_string_value(key), json);
    json_decref(key);
}

static void copy_flow(void *copies, const struct pod *pod, const struct flow_facts *facts,
                      UNUSED const struct byte_counts *bytes)
{
    struct flow_copy *copy = (struct flow_copy *)buffer_extend(copies, sizeof *copy);
    if (!copy)
        return;
    *copy = (struct flow_copy){
        .pod_uid = name_ref(pod->uid),
        .service = name_ref(facts->service ? facts->service->hostname : NULL),
        .inbound = facts->inbound,
        .protocol = facts->protocol,
        .source = facts->source,
        .original = facts->original,
        .actual = facts->actual.port ? facts->actual : facts->original,
    };
    /* The application's port, not the tunnel's. */
    if (facts->inbound && facts->authority.port)
        copy->actual.port = facts->authority.port;
}

static bool add_flow(json_t *pods, const struct flow_copy *flow)
{
    json_t *connections = json_object_get(find_pod(pods, flow->pod_uid), "connections");
    if (!connections)
        return true; /* its pod was just removed */
    json_t *original = !flow->inbound  ? json_string(address_text(&flow->original).text)
                       : flow->service ? json_text(flow->service)
                                       : json_null();
    json_t *json = json_pack("{ss so ss ss}", "src", address_text(&flow->source).text,
                             "originalDst", original, "actualDst", address_text(&flow->actual).text,
                             "protocol", route_protocol_name(flow->protocol));
    return json_array_append_new(
               json_object_get(connections, flow->inbound ? "inbound" : "outbound"), json) == 0;
}

static bool add_flows(json_t *pods)
{
    struct buffer copies = {0};
    proxy_visit_flows(copy_flow, &copies);
    bool all = !copies.failed;
    const struct flow_copy *flows = (const struct flow_copy *)copies.data;
    for (size_t i = 0; i < copies.length / sizeof *flows; i++) {
        all &= add_flow(pods, &flows[i]);
        name_unref(flows[i].pod_uid);
        name_unref(flows[i].service);
    }
    buffer_free(&copies);
    return all;
}

json_t *state_json_pods(void)
{
    json_t *pods = json_object();
    for (size_t i = 0; i < report.pending_pod_count; i++)
        add_pod(&pods, "Pending", &report.pending_pods[i]);
    for (const struct pod *pod = NULL; (pod = pod_store_next(pod));)
        if (!pod->is_self)
            add_pod(&pods, "Up", &POD_NAMES(pod));
    if (!add_flows(pods))
        json_put(&pods, "", NULL);
    return pods;
}
