#include "control/istio.h"

#include "base/settings.h"
#include "control/ca.h"
#include "control/readiness.h"
#include "control/xds.h"
#include "control/zds.h"
#include "pod/pod_store.h"

/* The pod that the proxy itself runs in, until it is served. Its ports are opened at once, so that
 * a clash stops the start-up. */
static struct pod *own_pod;
static bool stopped;

static bool open_own_pod(struct error *error)
{
    struct pod_spec spec = {.uid = "self", .namespace_fd = -1, .is_self = !settings.dedicated};
    if (settings.dedicated) {
        spec.name = settings.workload_name;
        spec.namespace = settings.workload_namespace;
        spec.service_account = settings.workload_service_account;
    } else if (settings.pod_name[0] && settings.pod_namespace[0] && settings.service_account[0]) {
        spec.name = settings.pod_name;
        spec.namespace = settings.pod_namespace;
        spec.service_account = settings.service_account;
    } else {
        return true;
    }
    return (own_pod = pod_new(&spec, error)) || error_prefix(error, "the proxy's own pod");
}

static void serve(void)
{
    readiness_set(BLOCKER_MESH, false);
    if (stopped)
        return;
    if (own_pod)
        pod_store_add(own_pod);
    own_pod = NULL;
    if (!settings.dedicated)
        zds_start();
}

bool istio_start(struct error *error)
{
    readiness_set(BLOCKER_MESH, true);
    if (!settings.dedicated && !zds_prepare(error))
        return false;
    if (!ca_start(error) || !open_own_pod(error))
        return false;
    if (settings.xds_address[0] != '\0')
        return xds_start(serve, error);
    serve();
    return true;
}

void istio_stop(void)
{
    stopped = true;
    pod_unref(own_pod);
    own_pod = NULL;
    zds_stop();
}
