#include "proxy/site.h"

#include "base/hash_index.h"
#include "proxy/baggage.h"
#include "proxy/pressure.h"
#include "settings/settings.h"

enum {
    STOPPING_POLL_MS = 50
};

static _Thread_local LIST_HEAD(, site) sites;
static _Thread_local struct hash_index by_pod;

static uint32_t hash_of(const struct pod *pod)
{
    return hash_bytes((const void *)&pod, sizeof(void *));
}

struct site *site_find(const struct pod *pod)
{
    HASH_INDEX_FOREACH (struct site, site, &by_pod, hash_of(pod))
        if (site->pod == pod)
            return site;
    return NULL;
}

struct site *site_get(struct pod *pod)
{
    if (atomic_load(&pod->removed))
        return NULL;
    struct site *site = site_find(pod);
    if (site)
        return site;
    struct tenant *tenant = tenant_join(pod);
    if (!tenant || !(site = calloc(1, sizeof *site)) ||
        !hash_index_add(&by_pod, hash_of(pod), site)) {
        tenant_leave(tenant);
        free(site);
        return NULL;
    }
    site->pod = pod_ref(pod);
    site->pool = (struct pool){&site->tunnels, &pod->place};
    stalls_init(&site->flows.stalls, &pod->place, relay_look_at_stall);
    site->tenant = tenant;
    struct budget_account *account = tenant_account(tenant);
    account->on_growth = pressure_on_growth;
    account->owner = site;
    site->flows.stalls.account = site->tunnels.account = account;
    LIST_INSERT_HEAD(&sites, site, listed);
    return site;
}

struct site *site_next(const struct site *site)
{
    return site ? LIST_NEXT(site, listed) : LIST_FIRST(&sites);
}

const struct workload *site_find_workload(struct site *site, const struct mesh *mesh,
                                          struct error *error)
{
    const struct pod *pod = site->pod;
    /* The record may come before the policies that guard it. */
    if (mesh_awaits_first_sync(mesh)) {
        error_set(error, "istiod has not sent the mesh yet");
        return NULL;
    }
    const struct workload *workload =
        mesh_find_local(mesh, pod->name, pod->namespace, pod->service_account);
    if (!workload) {
        error_set(error, "the mesh has no workload %s/%s with service account %s on this node",
                  pod->namespace, pod->name, pod->service_account);
    } else if (workload != site->workload) {
        workload_unref(site->workload);
        free(site->baggage);
        site->workload = workload_ref(workload);
        site->baggage = NULL;
        site->workload_is_new = true;
        allow_cache_clear(&site->allowed);
    }
    if (workload && !site->baggage)
        site->baggage = baggage_format(&workload->labels);
    return workload;
}

enum cert_state site_get_credential(const struct site *site, const struct credential **out,
                                    struct error *error)
{
    return cert_store_get(pod_certificate_key(site->pod, site->workload), clock_wall_ms(), out,
                          error);
}

static void cut_flow(struct flow *flow, const char *cause)
{
    relay_leave_to_kernel(&flow->relay);
    flow_close(flow, REASON_STOPPED, cause);
}

void site_cut(struct site *site, const char *cause)
{
    while (!LIST_EMPTY(&site->flows.members))
        cut_flow(LIST_FIRST(&site->flows.members), cause);
    for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));)
        tunnel_fail(tunnel, REASON_STOPPED, "%s", cause);
}

bool site_wind_down(struct site *site)
{
    for (struct tunnel *tunnel = NULL; (tunnel = tunnel_next(tunnel, &site->tunnels));) {
        struct tunnel_view view = tunnel_view(tunnel);
        if (view.is_inner || pool_is_awaited(tunnel))
            continue;
        if (view.is_server || view.tls)
            h2_retire(tunnel_h2(tunnel));
        else
            tunnel_fail(tunnel, REASON_STOPPED, "no longer needed");
    }
    return LIST_EMPTY(&site->flows.members) && !tunnel_next(NULL, &site->tunnels);
}

static void free_site(struct site *site)
{
    LIST_REMOVE(site, listed);
    stalls_stop(&site->flows.stalls);
    hash_index_remove(&by_pod, hash_of(site->pod), site);
    tenant_leave(site->tenant);
    pod_unref(site->pod);
    workload_unref(site->workload);
    allow_cache_clear(&site->allowed);
    free(site->baggage);
    free(site);
}

static const char removal[] = "the pod was removed";

/* A flow with nothing left to pass on is cut at once. The others get until the deadline. */
static void cut_if_due(void *context, struct flow *flow)
{
    const struct site *site = context;
    if (worker_now_ms() >= site->stop_by_ms || !relay_has_output(&flow->relay))
        cut_flow(flow, removal);
}

static void on_stopping(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct site *site = CONTAINER_OF(timer, struct site, stopping);
    if (!flow_group_sweep(&site->flows, SWEEP_STOP, clock_monotonic_us() + SWEEP_SLICE_US,
                          cut_if_due, site)) {
        worker_start_timer(timer, 0);
        return;
    }
    if (worker_now_ms() >= site->stop_by_ms && LIST_EMPTY(&site->flows.members))
        site_cut(site, removal);
    if (site_wind_down(site) && site->parcels == 0 && !site->awaits_recheck)
        free_site(site);
    else
        worker_start_timer(timer, STOPPING_POLL_MS);
}

void site_stop(struct site *site)
{
    site->stop_by_ms = worker_now_ms() + settings.pod_flush_deadline_ms;
    ev_init(&site->stopping, on_stopping);
    on_stopping(worker_loop(), &site->stopping, 0);
}
