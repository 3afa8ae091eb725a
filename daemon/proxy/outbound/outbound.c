#include "proxy/outbound/outbound.h"

#include "base/dice.h"
#include "base/name.h"
#include "proxy/baggage.h"
#include "proxy/outbound/attempt.h"
#include "proxy/outbound/route_memory.h"
#include "settings/settings.h"
#include "telemetry/counters.h"

enum {
    RACE_DELAY_MS = 250 /* RFC 8305 */
};

enum stage {
    STAGE_UNTRIED,
    STAGE_RUNNING,
    STAGE_FAILED
};

struct outbound {
    struct setup setup;
    struct site *site;
    void (*report)(struct flow *flow, enum reason reason);
    struct waiter waiter;
    ev_timer race;
    struct route_plan plan;
    uint64_t dice; /* for all attempts, so that they carry one trace id */
    size_t count;  /* of attempts */
    struct attempt attempts[ROUTE_MOST_CANDIDATES];
    enum stage stages[ROUTE_MOST_CANDIDATES];
    unsigned starts;
    unsigned started_as[ROUTE_MOST_CANDIDATES]; /* the count of starts at each one's latest */
    const struct route *latest;                 /* to be started */
    enum reason first_reason;
    char *first_cause;
    bool missed_recheck; /* the policies changed while it was on its way */
};

static struct outbound *outbound_of(const struct attempt *attempt)
{
    return (struct outbound *)attempt->flow->setup;
}

static void release(struct setup *setup, enum reason reason)
{
    struct outbound *outbound = (struct outbound *)setup;
    waiter_cancel(&outbound->waiter);
    ev_timer_stop(worker_loop(), &outbound->race);
    for (size_t i = 0; i < outbound->count; i++)
        if (outbound->stages[i] == STAGE_RUNNING)
            attempt_cancel(&outbound->attempts[i]);
    route_plan_release(&outbound->plan);
    free(outbound->first_cause);
    if (outbound->report)
        outbound->report(setup->flow, reason);
}

/* Makes the flow's facts tell of this attempt. */
static void describe(const struct attempt *attempt)
{
    struct flow_facts *facts = &attempt->flow->facts;
    const struct route *route = attempt->route;
    const char *peer = attempt->peer_identity ? attempt->peer_identity : route->peer.identity;
    name_unref(facts->peer_identity);
    name_unref(facts->authority_hostname);
    workload_unref(facts->destination_workload);
    facts->protocol = route->protocol;
    facts->actual = attempt->next_hop;
    facts->authority = route->protocol == ROUTE_TCP ? (struct address){0} : attempt->authority;
    facts->peer_identity = route->protocol == ROUTE_TCP ? NULL : name_ref(peer);
    facts->authority_hostname =
        route->authority_hostname ? name_intern(route->authority_hostname) : NULL;
    facts->destination_workload = workload_ref(route->workload);
    flow_enter(attempt->flow, FLOW_ROUTED);
}

/* The first attempt at `stage`, or `count` if there is none. */
static size_t find_stage(const struct outbound *outbound, enum stage stage)
{
    size_t i = 0;
    while (i < outbound->count && outbound->stages[i] != stage)
        i++;
    return i;
}

/* The flow may be established or closed when this returns. */
static void start_attempt(struct outbound *outbound, size_t index)
{
    outbound->stages[index] = STAGE_RUNNING;
    outbound->started_as[index] = ++outbound->starts;
    outbound->latest = outbound->attempts[index].route;
    if (find_stage(outbound, STAGE_UNTRIED) < outbound->count)
        worker_start_timer(&outbound->race, RACE_DELAY_MS);
    attempt_start(&outbound->attempts[index]);
}

/* What speaks against trying a route next. Each outweighs all those before it together. */
enum handicap {
    HANDICAP_SAME_ENDPOINT = 1,
    HANDICAP_SAME_FAMILY = 2,
    HANDICAP_FAILED_LATELY = 4,
};

/* The lowest goes next. Silence may be the fault of a whole family or of one endpoint, so a race
 * changes both if the plan lets it. A refusal keeps the order of the plan. */
static unsigned handicap(const struct outbound *outbound, const struct route *route, bool racing)
{
    const struct route *latest = outbound->latest;
    bool same_family = ip_is_v4(&route->next_hop.ip) == ip_is_v4(&latest->next_hop.ip);
    return (route_memory_failed_lately(route, worker_now_ms()) ? HANDICAP_FAILED_LATELY : 0) +
           (racing && same_family ? HANDICAP_SAME_FAMILY : 0) +
           (racing && route->workload == latest->workload ? HANDICAP_SAME_ENDPOINT : 0);
}

static bool start_another(struct outbound *outbound, bool racing)
{
    size_t index = find_stage(outbound, STAGE_UNTRIED);
    for (size_t i = index + 1; i < outbound->count; i++)
        if (outbound->stages[i] == STAGE_UNTRIED &&
            handicap(outbound, outbound->attempts[i].route, racing) <
                handicap(outbound, outbound->attempts[index].route, racing))
            index = i;
    if (index == outbound->count ||
        !retry_budget_spend(&outbound->site->retries, &outbound->setup.flow->facts.original))
        return false;
    counters[COUNTER_RETRIES]++;
    start_attempt(outbound, index);
    return true;
}

static void on_race(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    start_another(CONTAINER_OF(timer, struct outbound, race), true);
}

static void on_proceeding(struct attempt *winner)
{
    struct outbound *outbound = outbound_of(winner);
    ev_timer_stop(worker_loop(), &outbound->race);
    for (size_t i = 0; i < outbound->count; i++) {
        struct attempt *attempt = &outbound->attempts[i];
        if (attempt == winner || outbound->stages[i] != STAGE_RUNNING)
            continue;
        /* It had a head start, and still lost. */
        if (outbound->started_as[i] < outbound->started_as[winner - outbound->attempts])
            route_memory_note_failure(attempt->route, worker_now_ms());
        attempt_cancel(attempt);
        outbound->stages[i] = STAGE_UNTRIED;
    }
    /* Counted from here, so that a burst of flows sees its own effect. */
    flow_set_load(winner->flow, outbound->plan.count > 1 ? route_memory_load(winner->route) : NULL);
}

static void on_connected(struct attempt *attempt, const char *baggage)
{
    struct flow *flow = attempt->flow;
    describe(attempt);
    if (baggage) {
        workload_unref(flow->facts.destination_workload);
        flow->facts.destination_workload = baggage_parse(baggage, attempt->peer_identity);
    }
    if (outbound_of(attempt)->plan.count > 1)
        route_memory_note_success(attempt->route);
    const struct outbound *outbound = outbound_of(attempt); /* it lasts until the turn ends */
    flow_establish(flow);
    if (outbound->missed_recheck)
        outbound_recheck_flow(outbound->site, flow);
}

/* Another endpoint would say the same to a denial, and cannot mend what is wrong here. */
static bool is_fault_of_route(enum reason reason)
{
    return reason != REASON_DENIED && reason != REASON_NO_CERTIFICATE && reason != REASON_STOPPED &&
           reason != REASON_OVERLOADED;
}

static void on_failed(struct attempt *attempt, enum reason reason, const char *cause)
{
    struct outbound *outbound = outbound_of(attempt);
    struct flow *flow = attempt->flow;
    outbound->stages[attempt - outbound->attempts] = STAGE_FAILED;
    /* If all fail, the log tells of the first: it was the plan's choice. */
    if (!is_fault_of_route(reason) || !outbound->first_cause)
        describe(attempt);
    if (!is_fault_of_route(reason)) {
        flow_close(flow, reason, cause);
        return;
    }
    route_memory_note_failure(attempt->route, worker_now_ms());
    if (!outbound->first_cause) {
        outbound->first_reason = reason;
        outbound->first_cause = strdup(cause);
    }
    if (!start_another(outbound, false) && find_stage(outbound, STAGE_RUNNING) == outbound->count)
        flow_close(flow, outbound->first_reason,
                   outbound->first_cause ? outbound->first_cause : cause);
}

static void on_resolved(struct attempt *attempt, const struct ip *ips, size_t count);

static void add_attempt(struct outbound *outbound, const struct route *route)
{
    static const struct attempt_handler handler = {on_resolved, on_proceeding, on_connected,
                                                   on_failed};
    if (route && (outbound->count == 0 || settings.retries_enabled))
        outbound->attempts[outbound->count++] = (struct attempt){
            &handler, outbound->site, outbound->setup.flow, route, .dice = outbound->dice};
}

static bool has_family(const struct ip *ips, size_t count, bool v4)
{
    for (size_t i = 0; i < count; i++)
        if (ip_is_v4(&ips[i]) == v4)
            return true;
    return false;
}

/* Whether a policy of the mesh may judge the route's source address. */
static bool leads_into_mesh(const struct mesh *mesh, const struct route *route)
{
    return route->protocol != ROUTE_TCP ||
           mesh_find_workload(mesh, route->workload->network, &route->next_hop.ip);
}

/* The best address takes the place of the hostname in the plan, and others take its spare places.
 */
static void on_resolved(struct attempt *attempt, const struct ip *ips, size_t count)
{
    struct outbound *outbound = outbound_of(attempt);
    struct route_plan *plan = &outbound->plan;
    struct route routes[RESOLVER_MOST_ADDRESSES];
    unsigned ranks[RESOLVER_MOST_ADDRESSES];
    unsigned seen[2] = {0};
    size_t usable = 0;
    struct error error;
    bool v4 = ip_is_v4(&attempt->route->next_hop.ip);
    bool can_keep_family = has_family(ips, count, v4);
    const struct mesh *mesh = mesh_lock();
    for (size_t i = 0; i < count; i++) {
        struct route route = *attempt->route;
        route.resolve = NULL;
        route.next_hop.ip = ips[(attempt->dice % count + i) % count];
        if (route.protocol == ROUTE_HBONE && !route.to_waypoint)
            route.authority.ip = route.next_hop.ip;
        bool other = ip_is_v4(&route.next_hop.ip) != v4;
        if ((other && can_keep_family && leads_into_mesh(mesh, &route)) ||
            !route_is_permitted(mesh, &route, &error))
            continue;
        /* The families take turns, the application's first. Recent failures come last. */
        unsigned rank = route_memory_failed_lately(&route, worker_now_ms())
                            ? 2U * RESOLVER_MOST_ADDRESSES + other
                            : 2 * seen[other]++ + other;
        size_t place = usable++;
        for (; place > 0 && ranks[place - 1] > rank; place--) {
            routes[place] = routes[place - 1];
            ranks[place] = ranks[place - 1];
        }
        routes[place] = route;
        ranks[place] = rank;
    }
    mesh_unlock();
    if (usable == 0) {
        on_failed(attempt, REASON_NO_ROUTE, error.text);
        return;
    }
    plan->candidates[attempt->route - plan->candidates] = routes[0];
    for (size_t i = 1; i < usable; i++)
        add_attempt(outbound, route_plan_add(plan, &routes[i]));
    start_attempt(outbound, (size_t)(attempt - outbound->attempts));
}

static void begin_attempts(struct outbound *outbound)
{
    const struct route *order[ROUTE_MOST_CANDIDATES];
    route_memory_order(&outbound->plan, worker_now_ms(), order);
    retry_budget_earn(&outbound->site->retries, &outbound->setup.flow->facts.original);
    outbound->dice = dice_roll();
    for (size_t i = 0; i < outbound->plan.count; i++)
        add_attempt(outbound, order[i]);
    ev_init(&outbound->race, on_race);
    start_attempt(outbound, 0);
}

/* For a flow to an address that the mesh does not know. */
static void note_egress(struct flow *flow, enum egress_mode mode)
{
    const char *title = mode == EGRESS_ALLOW_ANY ? NULL : name_intern(EGRESS_POLICY_TITLE);
    flow_note_verdict(flow, mode == EGRESS_REGISTRY_ONLY ? title : NULL,
                      mode == EGRESS_DRY_RUN ? title : NULL);
    name_unref(title);
}

static void plan_route(struct waiter *waiter)
{
    struct outbound *outbound = CONTAINER_OF(waiter, struct outbound, waiter);
    struct flow *flow = outbound->setup.flow;
    struct flow_facts *facts = &flow->facts;
    struct route_plan *plan = &outbound->plan;
    struct error error;
    enum reason reason = REASON_NOT_READY;

    const struct mesh *mesh = mesh_lock();
    struct outbound_query query = {.source = site_find_workload(outbound->site, mesh, &error),
                                   .source_ip = facts->source.ip,
                                   .destination = facts->original,
                                   .dice = dice_roll()};
    if (query.source)
        reason = route_outbound(mesh, &query, plan, &error);
    enum egress_mode egress = mesh_egress(mesh);
    mesh_unlock();

    /* Without the answer, a mesh address would pass for an outside one and leave in plaintext. */
    if (query.source && plan->wanted[0] && mesh_demand(plan->wanted)) {
        reason = REASON_NOT_READY;
        error_set(&error, "the control plane has not said what %s is", plan->wanted);
    } else if (query.source && plan->wanted[0] && settings.xds_on_demand) {
        /* The answer may have come since we looked. The site holds the source meanwhile. */
        route_plan_release(plan);
        *plan = (struct route_plan){0};
        reason = route_outbound(mesh_lock(), &query, plan, &error);
        mesh_unlock();
    }
    if (reason == REASON_NOT_READY &&
        waiter_wait(waiter, facts->start_ms + settings.workload_wait_ms)) {
        route_plan_release(plan);
        *plan = (struct route_plan){0};
        return;
    }
    facts->source_workload = workload_ref(query.source ? outbound->site->workload : NULL);
    facts->service = service_ref(plan->service);
    if (plan->is_unregistered && reason != REASON_NOT_READY)
        note_egress(flow, egress);
    if (reason == REASON_DENIED)
        flow_enter(flow, FLOW_ROUTED); /* so that the log and the metrics name its workload */
    if (reason == REASON_NONE)
        begin_attempts(outbound);
    else
        flow_close(flow, reason, error.text);
}

void outbound_start(struct site *site, struct flow *flow,
                    void (*report)(struct flow *flow, enum reason reason))
{
    struct outbound *outbound = flow_begin_setup(flow, sizeof *outbound, release);
    if (!outbound)
        return;
    outbound->site = site;
    outbound->report = report;
    outbound->waiter.retry = plan_route;
    plan_route(&outbound->waiter);
}

void outbound_accept(struct site *site, int fd, const struct address *client)
{
    struct flow *flow = flow_capture(&site->flows, false, fd, client);
    if (!flow)
        return;
    /* A connection to the listener itself would be dialled again and again. */
    struct address listener;
    const struct address *original = &flow->facts.original;
    if (original->port == PORT_OUTBOUND && socket_local_address(fd, &listener) &&
        address_equal(original, &listener))
        flow_close(flow, REASON_NO_ROUTE, "attempted recursive call to ourselves");
    else
        outbound_start(site, flow, NULL);
}

void outbound_recheck_flow(const struct site *site, struct flow *flow)
{
    const struct flow_facts *facts = &flow->facts;
    const struct workload *source = site->workload;
    assert(!facts->inbound);
    if (flow->setup && flow->setup->release == release)
        ((struct outbound *)flow->setup)->missed_recheck = true;
    if (flow->state != FLOW_ESTABLISHED || !source)
        return;
    struct error cause;
    const struct ip *ip = &facts->actual.ip;
    const struct mesh *mesh = mesh_lock();
    const struct workload *peer = mesh_find_workload(mesh, source->network, ip);
    bool denied = peer && peer->is_locked_out;
    if (denied)
        error_set(&cause, "connection closed due to policy rejection: %s is locked out",
                  peer->record.key);
    /* What was known when the flow began stays so. */
    bool is_unregistered = !peer && facts->protocol == ROUTE_TCP && !facts->destination_workload &&
                           !facts->service &&
                           !mesh_find_service(mesh, source->network, ip, source->labels.namespace);
    enum egress_mode egress = is_unregistered ? mesh_egress(mesh) : EGRESS_ALLOW_ANY;
    mesh_unlock();

    note_egress(flow, egress);
    if (egress == EGRESS_REGISTRY_ONLY)
        route_describe_egress_denial(ip, &cause);
    if (denied || egress == EGRESS_REGISTRY_ONLY)
        flow_close(flow, REASON_DENIED, cause.text);
}
