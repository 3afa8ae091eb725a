/* What becomes of a connection that takes one route. */
#include "admin/explanation.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "mesh/authz/authz.h"
#include "mesh/authz/missing_policy.h"
#include "mesh/authz/policy.h"
#include "pod/pod_store.h"
#include "settings/settings.h"
#include "source/file/config_source.h"

bool explanation_serves(const struct mesh *mesh, const struct workload *workload)
{
    for (const struct pod *pod = NULL; (pod = pod_store_next(pod));)
        if (!pod->is_self &&
            mesh_find_local(mesh, pod->name, pod->namespace, pod->service_account) == workload)
            return true;
    return config_source_serves(workload);
}

/* Only a file makes hosts, and it says so only of its own. */
static bool may_be_another_host(const struct mesh *mesh, const struct workload *workload)
{
    return workload->record.origin == ORIGIN_LOCAL && !explanation_serves(mesh, workload);
}

bool explanation_may_exempt(const struct mesh *mesh, const struct workload *workload, uint16_t port)
{
    const struct host_capture *own = config_source_own_capture();
    return may_be_another_host(mesh, workload) &&
           (own ? port_set_has(&own->exempt, port) : port == PORT_SSH);
}

static int compare_titles(const void *one, const void *other)
{
    return strcmp((*(const struct policy *const *)one)->title,
                  (*(const struct policy *const *)other)->title);
}

/* Says of each enforced ALLOW what keeps it from matching. The first few go into the reason too. */
static void add_misses(struct explanation *explanation, const struct workload *destination,
                       const struct authz_query *query, struct error *reason)
{
    enum {
        MOST_IN_REASON = 3,
        MOST_IN_STEPS = 50
    };
    struct buffer list = {0};
    const struct record *record;
    for (size_t at = 0; (record = mesh_next_record(explanation->mesh, RECORD_POLICY, &at));) {
        const struct policy *policy = (const struct policy *)record;
        if (!policy->deny && !policy->dry_run && authz_applies(policy, destination))
            buffer_append(&list, (const void *)&policy, sizeof policy);
    }
    struct authz_trial trial = {mesh_options(explanation->mesh), destination,
                                (const struct policy **)list.data,
                                .count = list.length / sizeof *trial.policies};
    if (trial.count > 0)
        qsort(trial.policies, trial.count, sizeof *trial.policies, compare_titles);
    for (size_t i = 0; i < MIN(trial.count, MOST_IN_STEPS); i++) {
        struct error before = *reason;
        struct error miss;
        authz_describe_miss(&trial, trial.policies[i], query, &miss);
        explanation_say(explanation, "the ALLOW policy %s", miss.text);
        if (i < MOST_IN_REASON)
            error_set(reason, "%s; %s", before.text, miss.text);
        else if (i == MOST_IN_REASON)
            error_set(reason, "%s; and %zu more", before.text, trial.count - i);
    }
    explanation->failed |= list.failed;
    buffer_free(&list);
}

static enum verdict judge(struct explanation *explanation, const struct workload *destination,
                          const struct authz_query *query, struct error *reason)
{
    struct authz_verdict verdict =
        authz_check(explanation->mesh, destination, query, clock_monotonic_ms());
    if (verdict.dry_run_policy)
        explanation_say(explanation, "the dry-run policy %s matches", verdict.dry_run_policy);
    if (verdict.dry_run_denier)
        explanation_say(explanation, "enforcing the dry-run policy %s would deny it",
                        verdict.dry_run_denier);
    bool allowed = verdict.result == AUTHZ_ALLOW;
    if (verdict.missing)
        missing_policy_describe(explanation->mesh, verdict.missing, reason);
    else if (verdict.range)
        authz_describe(explanation->mesh, &verdict, reason);
    else if (verdict.policy)
        error_set(reason, "rules[%zu] of the %s policy %s matches", verdict.rule,
                  allowed ? "ALLOW" : "DENY", verdict.policy);
    else if (allowed)
        error_set(reason, "no DENY policy matches, and no ALLOW policy applies");
    else
        error_set(reason, "ALLOW policies apply to %s, and none matches %s from %s to port %u",
                  destination->record.key, query->identity ? query->identity : "plaintext",
                  ip_text(&query->source).text, query->destination.port);
    if (verdict.result == AUTHZ_DENY && !verdict.missing && !verdict.range && !verdict.policy)
        add_misses(explanation, destination, query, reason);
    return allowed                           ? VERDICT_ALLOWED
           : verdict.result == AUTHZ_PENDING ? VERDICT_UNKNOWN
                                             : VERDICT_DENIED;
}

/* The one for STRICT if there is one. NULL if none is enforced. */
static const char *name_a_policy(const struct mesh *mesh)
{
    const char *key = NULL;
    const struct record *record;
    for (size_t at = 0; (record = mesh_next_record(mesh, RECORD_POLICY, &at));)
        if (!((const struct policy *)record)->dry_run &&
            (!key || policy_denies_only_plaintext(record->key)))
            key = record->key;
    return key;
}

/* The mesh is not told of node ports and load balancers, so any strange address may be one. */
static enum verdict follow_out_of_sight(const struct explanation *explanation,
                                        const struct ip *source, struct error *reason)
{
    const char *policy = name_a_policy(explanation->mesh);
    if (!policy && !mesh_find_range(explanation->mesh, source)) {
        error_set(reason, "it leaves in plaintext, and no policy stops it");
        return VERDICT_ALLOWED;
    }
    error_set(reason,
              "it leaves in plaintext, and nothing stops it outside the mesh. But a NodePort or a "
              "load balancer brings it to a pod with no identity, where %s%s may refuse it",
              policy ? "a policy such as " : "meshRanges", policy ? policy : "");
    return VERDICT_UNKNOWN;
}

static enum verdict follow_plaintext(struct explanation *explanation, const struct route *route,
                                     const struct ip *source, struct error *reason)
{
    const struct mesh *mesh = explanation->mesh;
    const struct workload *workload = route->workload;
    uint16_t port = route->next_hop.port;
    if (!workload || route->resolve || workload->traits->host_network)
        return follow_out_of_sight(explanation, source, reason);
    if (workload == explanation->query.source) {
        error_set(reason, "it never leaves the source, so no policy is asked");
        return VERDICT_ALLOWED;
    }
    bool has_proxy = workload->hbone || explanation_serves(mesh, workload);
    const struct host_capture *host = config_source_host_capture(workload);
    if (has_proxy && route_port_is_illegal(port, settings.socks5_enabled)) {
        error_set(reason, "port %u is the proxy's own", port);
        return VERDICT_NO_ROUTE;
    }
    if (host && !host_captures_arriving(host, port)) {
        error_set(reason, "the host does not capture port %u, so the plaintext meets no policy",
                  port);
        return VERDICT_ALLOWED;
    }
    struct authz_query query = {.source = *source, .destination = route->next_hop};
    enum verdict verdict = judge(explanation, workload, &query, reason);
    if (verdict == VERDICT_ALLOWED) {
        error_prefix(reason, "it arrives in plaintext");
    } else if (!has_proxy) {
        error_prefix(reason, "if a proxy captures this plaintext, it is denied");
        return VERDICT_UNKNOWN;
    } else if (explanation_may_exempt(mesh, workload, port) ||
               (config_source_own_capture() && may_be_another_host(mesh, workload))) {
        error_prefix(reason,
                     "it arrives in plaintext, and gets in if the destination is a host that does "
                     "not capture port %u. Otherwise, denied",
                     port);
        return VERDICT_UNKNOWN;
    }
    return verdict;
}

static void say_who_may_answer(struct explanation *explanation, const char *where,
                               const struct expected_peer *peer)
{
    if (peer->identity)
        explanation_say(explanation, "%s must prove the identity %s", where, peer->identity);
    for (size_t i = 0; i < peer->alternative_count; i++)
        explanation_say(explanation, "%s may prove the service's identity %s", where,
                        peer->alternatives[i]);
}

static enum verdict leave_to_waypoint(const struct route *route, struct error *reason)
{
    error_set(reason, "the waypoint applies its own policies; explain the next leg --from %s",
              route->workload->record.key);
    return VERDICT_UNKNOWN;
}

static enum verdict follow_tunnel(struct explanation *explanation, const struct route *route,
                                  const struct ip *source, struct error *reason)
{
    const struct workload *client = explanation->query.source;
    const struct workload *server = route->workload;
    struct address_text authority = address_text(&route->authority);
    if (route->authority_hostname)
        explanation_say(explanation, "the tunnel asks for %s:%u", route->authority_hostname,
                        route->authority.port);
    else
        explanation_say(explanation, "the tunnel asks for %s", authority.text);
    say_who_may_answer(explanation, "the next hop", &route->peer);
    if (route->protocol == ROUTE_DOUBLE_HBONE) {
        say_who_may_answer(explanation, "the far end", &route->inner_peer);
        error_set(reason,
                  "the other network's gateway picks the endpoint, and policies apply there");
        return VERDICT_UNKNOWN;
    }
    if (route->to_waypoint && server->traits->application_tunnel == APPLICATION_TUNNEL_ABSENT)
        return leave_to_waypoint(route, reason);
    if (route->resolve) {
        error_set(reason, "the policies of whatever has that address apply");
        return VERDICT_UNKNOWN;
    }
    struct inbound_query arrival = {server, route->next_hop.ip,      authority.text,
                                    NULL,   client->labels.identity, false};
    struct inbound_route inbound;
    if (route_inbound(explanation->mesh, &arrival, &inbound, reason) != REASON_NONE)
        return VERDICT_NO_ROUTE;
    explanation_say(explanation, "the far proxy delivers to %s",
                    address_text(&inbound.target).text);
    struct authz_query query = {
        .identity = client->labels.identity, .source = *source, .destination = inbound.target};
    if (ip_is_v4(source) != ip_is_v4(&explanation->query.source_ip))
        query.application = (struct address){explanation->query.source_ip, UINT16_MAX};
    enum verdict verdict = judge(explanation, server, &query, reason);
    if (verdict == VERDICT_ALLOWED &&
        client->traits->trust_domain != server->traits->trust_domain) {
        error_set(reason, "policies allow it, but the far proxy's extraTrustDomains must list %s",
                  client->traits->trust_domain);
        return VERDICT_UNKNOWN;
    }
    return verdict == VERDICT_ALLOWED && route->to_waypoint ? leave_to_waypoint(route, reason)
                                                            : verdict;
}

enum verdict explanation_follow(struct explanation *explanation, const struct route *route,
                                struct error *reason)
{
    const struct outbound_query *query = &explanation->query;
    const struct ip *source = &query->source_ip;
    bool v4 = ip_is_v4(&route->next_hop.ip);
    if (route->resolve)
        explanation_say(explanation, "the next hop's address comes from looking up %s",
                        route->resolve);
    else if (v4 != ip_is_v4(source) && query->source->ip_count > 0 &&
             !(source = workload_first_ip(query->source, v4))) {
        error_set(reason, "the source has no IPv%c address", v4 ? '4' : '6');
        return VERDICT_NO_ROUTE;
    }
    return (route->protocol == ROUTE_TCP ? follow_plaintext : follow_tunnel)(explanation, route,
                                                                             source, reason);
}
