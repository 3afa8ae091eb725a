#include "source/sources.h"

#include "mesh/mesh_change.h"
#include "pod/pod_store.h"
#include "process/lifecycle.h"
#include "process/readiness.h"
#include "settings/settings_load.h"
#include "source/ca/ca.h"
#include "source/file/bundle_folder.h"
#include "source/file/config_source.h"
#include "source/file/crl_file.h"
#include "source/file/egress.h"
#include "source/file/local_yaml.h"
#include "source/spiffe/spiffe.h"
#include "source/xds/xds.h"
#include "source/zds/zds.h"
#include "tls/tls_context.h"

struct sources sources;
/* The pod that the daemon runs in, until it is served. Its ports are opened at once, so that a
 * clash stops the start-up. */
static struct pod *own_pod;

static struct sources choose(bool has_file)
{
    struct sources chosen = {MESH_FROM_FILE, IDENTITIES_FROM_FILE, PODS_FROM_FILE, has_file};
    if (settings.xds_address[0] || !has_file)
        chosen.mesh = settings.xds_address[0] ? MESH_FROM_XDS : MESH_FROM_YAML;
    if (settings.issuer != ISSUER_NONE)
        chosen.identities =
            settings.issuer == ISSUER_ISTIOD ? IDENTITIES_FROM_CA : IDENTITIES_FROM_SPIFFE;
    if (!has_file)
        chosen.pods = settings.dedicated ? PODS_OWN : PODS_FROM_ZDS;
    return chosen;
}

bool sources_load(const char *config_path, struct error *error)
{
    if (!(config_path ? config_source_load(config_path, error)
                      : settings_load_environment(&settings, error)))
        return false;
    const char *addresses[3];
    return sources_configure(config_path != NULL, false, error) &&
           (sources.identities != IDENTITIES_FROM_SPIFFE ||
            spiffe_check_settings(addresses, error));
}

bool sources_configure(bool has_file, bool in_carrier, struct error *error)
{
    sources = choose(has_file);
    mesh_configure(&(struct mesh_options){
        .network = settings.network,
        .node_name = settings.node_name,
        .cluster_domain = settings.cluster_domain,
        .preferred_service_namespace = settings.preferred_service_namespace,
        .alias_domains = settings.extra_trust_domains,
        .federates = settings_federate(),
        .ipv6_enabled = settings.ipv6_enabled,
        .socks5_enabled = settings.socks5_enabled,
        .dials_application_port = settings.transparent_network_policies,
        .has_control_plane = settings.xds_address[0],
        .policy_wait_ms = settings.workload_wait_ms,
        .is_copy = in_carrier,
    });
    return tls_start((struct tls_options){settings.compliance_policy, settings.extra_trust_domains,
                                          settings.tls12_enabled},
                     error);
}

static bool start_xds(struct error *error)
{
    return sources.mesh != MESH_FROM_XDS || xds_start(error);
}

static bool start_identities(struct error *error)
{
    static const enum ca_role roles[] = {
        [PODS_FROM_FILE] = CA_FOR_FILE, [PODS_FROM_ZDS] = CA_FOR_NODE, [PODS_OWN] = CA_FOR_POD};
    if (sources.identities != IDENTITIES_FROM_SPIFFE)
        return sources.identities == IDENTITIES_FROM_FILE || ca_start(roles[sources.pods], error);
    if (!sources.has_file)
        spiffe_follow_pods();
    return spiffe_start(error);
}

/* The file gives all its parts in one step, so that a reload is all or nothing. */
static bool start_file(pod_lender *lender, struct error *error)
{
    static const struct issuer *const issuers[] = {
        [IDENTITIES_FROM_CA] = &ca_issuer, [IDENTITIES_FROM_SPIFFE] = &spiffe_issuer};
    return config_source_start(lender, issuers[sources.identities], error);
}

static bool open_own_pod(pod_lender *lender, struct error *error)
{
    struct pod_spec spec = {.uid = "self", .namespace_fd = -1, .is_self = sources.pods != PODS_OWN};
    spec.name = spec.is_self ? settings.pod_name : settings.workload_name;
    spec.namespace = spec.is_self ? settings.pod_namespace : settings.workload_namespace;
    spec.service_account =
        spec.is_self ? settings.service_account : settings.workload_service_account;
    if (spec.is_self && !(spec.name[0] && spec.namespace[0] && spec.service_account[0]))
        return true;
    lender(&spec, NULL);
    own_pod = pod_new(&spec, error);
    pod_spec_close(&spec);
    return own_pod || error_prefix(error, "the proxy's own pod");
}

static bool start_pods(pod_lender *lender, struct error *error)
{
    return (sources.pods != PODS_FROM_ZDS || zds_prepare(lender, error)) &&
           open_own_pod(lender, error);
}

static void on_mesh_synced(void)
{
    readiness_set(BLOCKER_MESH, false);
    if (own_pod)
        pod_store_add(own_pod);
    own_pod = NULL;
    if (sources.pods == PODS_FROM_ZDS && lifecycle_stage() < LIFECYCLE_DRAINING)
        zds_start();
}

/* xDS and the CA go on, for the flows that remain. */
static void on_stage(enum lifecycle_stage stage)
{
    if (stage != LIFECYCLE_DRAINING)
        return;
    pod_unref(own_pod);
    own_pod = NULL;
    if (sources.pods == PODS_FROM_ZDS)
        zds_stop();
}

bool sources_start(pod_lender *lender, struct error *error)
{
    static struct mesh_observer mesh_observer = {.on_synced = on_mesh_synced};
    static struct lifecycle_observer lifecycle_observer = {.on_stage = on_stage};
    mesh_observe(&mesh_observer);
    lifecycle_observe(&lifecycle_observer);
    readiness_set(BLOCKER_MESH, true);
    if (!crl_file_start(error) || !bundle_folder_start(error) ||
        (!sources.has_file && !(local_yaml_load(error) && egress_start(error))) ||
        !start_xds(error) || !start_identities(error) ||
        !(sources.has_file ? start_file : start_pods)(lender, error))
        return false;
    if (sources.mesh != MESH_FROM_XDS)
        mesh_announce_synced();
    return true;
}
