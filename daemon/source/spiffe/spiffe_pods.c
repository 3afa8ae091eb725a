/* istio-cni does not tell a pod's trust domain, so its certificate waits for its record. */
#include "identity/cert_store.h"
#include "mesh/identity.h"
#include "mesh/mesh.h"
#include "pod/pod_store.h"
#include "settings/settings.h"
#include "source/spiffe/spiffe.h"

static void want_for(const struct pod *pod)
{
    const struct workload *record =
        workload_ref(mesh_find_local(mesh_lock(), pod->name, pod->namespace, pod->service_account));
    mesh_unlock();
    struct identity_parts parts;
    const char *identity = record ? record->labels.identity : "";
    /* Unless peers tunnel to the daemon's own pod, for its metrics, it needs no registration. */
    if (record && (!pod->is_self || record->hbone) &&
        identity_parse(identity, strlen(identity), &parts))
        spiffe_issuer.want(&(struct subject){pod->uid, identity, pod->name, pod->namespace,
                                             pod->service_account,
                                             settings.dedicated || pod->is_self ? "" : pod->uid});
    workload_unref(record);
}

static void on_added(struct pod *pod)
{
    if (!pod->is_self)
        cert_store_set_pending(pod->uid);
    want_for(pod);
}

static void on_removed(struct pod *pod)
{
    spiffe_issuer.forget(pod->uid);
}

static bool has_news; /* of this node's workloads, since the last batch */

static void on_node_workload(UNUSED const struct workload *before,
                             UNUSED const struct workload *after)
{
    has_news = true;
}

static void on_mesh_change(void)
{
    /* With no name for the node, any workload may be one of ours. */
    if (!has_news && settings.node_name[0])
        return;
    has_news = false;
    for (const struct pod *pod = NULL; (pod = pod_store_next(pod));)
        want_for(pod);
}

void spiffe_follow_pods(void)
{
    static struct pod_observer pods = {.on_added = on_added, .on_removed = on_removed};
    static struct mesh_observer mesh = {.on_change = on_mesh_change,
                                        .on_node_workload = on_node_workload};
    pods_have_own_certificates();
    pod_store_observe(&pods);
    mesh_observe(&mesh);
}
