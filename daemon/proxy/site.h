/* A pod as one worker sees it: its flows and tunnels there, and its latest record. */
#pragma once

#include "base/margin.h"
#include "flow/flow.h"
#include "pod/pod.h"
#include "proxy/inbound/allow_cache.h"
#include "proxy/outbound/route_memory.h"
#include "proxy/tenant.h"
#include "tunnel/pool.h"

struct site {
    struct margin before;
    struct pod *pod;
    struct flow_group flows;
    struct tunnel_group tunnels;
    struct pool pool;
    unsigned parcels; /* that hold flows or tunnels of its, and so keep it from being freed */
    struct listeners *listeners; /* on the pod's home worker */
    LIST_ENTRY(site) listed;

    const struct workload *workload; /* the last record seen, or NULL */
    char *baggage;                   /* describes it; may be NULL */
    bool workload_is_new;            /* since live flows were last authorized */
    uint64_t policy_generation;      /* at which they were */

    struct allow_cache allowed;
    bool awaits_recheck; /* it is in the queue of proxy/recheck.c */
    TAILQ_ENTRY(site) queued_for_recheck;

    bool awaits_census; /* its flows are yet to be listed for a watcher; see admin/watch.c */
    struct tenant *tenant;
    int64_t short_since_ms; /* at BUDGET_SHORT or above; else 0 */
    struct retry_budget retries;

    ev_timer stopping;
    int64_t stop_by_ms;
    struct margin after;
};

/* This worker's site for the pod. NULL if the pod is removed or memory ran out. */
struct site *site_get(struct pod *pod);
/* The one that it has, even for a removed pod; or NULL. */
struct site *site_find(const struct pod *pod);
/* This worker's sites, from NULL to NULL. */
struct site *site_next(const struct site *site);

/* Looks the pod's record up and remembers it. NULL, with `error` set, if the mesh has none. */
const struct workload *site_find_workload(struct site *site, const struct mesh *mesh,
                                          struct error *error);
/* How long a connection waits while its pod's certificate is CERT_PENDING. */
#define SITE_CERTIFICATE_PATIENCE_MS MAX(settings.workload_wait_ms, CERT_FETCH_MOST_MS)
/* The pod's certificate. Needs a record to have been seen. */
enum cert_state site_get_credential(const struct site *site, const struct credential **out,
                                    struct error *error);

/* The pod is gone. Resets its flows, but first passes on what its application has written, and
 * frees the site once nothing is left. */
void site_stop(struct site *site);
/* Ends all flows and tunnels at once: with resets, but for what relay_leave_to_kernel saves. */
void site_cut(struct site *site, const char *cause);
/* Retires the tunnels that no flow waits for. True once the site has neither flows nor tunnels. */
bool site_wind_down(struct site *site);
