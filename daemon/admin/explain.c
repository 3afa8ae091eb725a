#include "admin/explain.h"

#include "base/clock.h"
#include "base/dice.h"
#include "base/json_text.h"
#include "base/name.h"
#include "mesh/authz.h"
#include "mesh/missing_policy.h"
#include "mesh/route.h"

#include <stdarg.h>
#include <stdio.h>

struct explanation {
    const struct mesh *mesh;
    struct outbound_query query;
    json_t *steps; /* of the route, or of the candidate at hand */
    bool failed;
};

static void add_step(void *context, const char *sentence)
{
    struct explanation *explanation = context;
    explanation->failed |= json_array_append_new(explanation->steps, json_text(sentence)) != 0;
}

static void PRINTF_LIKE(2, 3) say(struct explanation *explanation, const char *format, ...)
{
    char sentence[sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    add_step(explanation, sentence);
}

static const struct workload *find_source(const struct mesh *mesh, const char *from,
                                          struct error *error)
{
    struct ip ip;
    bool by_ip = ip_parse(from, &ip);
    const struct workload *found = NULL;
    const struct record *record;
    for (size_t at = 0; (record = mesh_next_record(mesh, RECORD_WORKLOAD, &at));) {
        const struct workload *workload = (const struct workload *)record;
        if (strcmp(record->key, from) == 0)
            return workload;
        if (by_ip ? !workload_has_ip(workload, &ip)
                  : !name_is_called(from, workload->labels.namespace, workload->labels.name))
            continue;
        if (found) {
            error_set(error, "\"%s\" could be %s or %s; give --from one of those", from,
                      found->record.key, record->key);
            return NULL;
        }
        found = workload;
    }
    if (!found)
        error_set(error, "the mesh has no workload \"%s\"; hboned status lists this node's", from);
    return found;
}

static bool find_destination(struct explanation *explanation, const char *to, struct error *error)
{
    const struct workload *source = explanation->query.source;
    struct address *destination = &explanation->query.destination;
    char host[HOSTNAME_SIZE];
    if (!address_split(to, host, sizeof host, &destination->port) || destination->port == 0)
        return error_set(error, "\"%s\" is not ADDRESS:PORT, as 10.0.0.1:80 or [fd00::1]:80", to);
    if (ip_parse(host, &destination->ip))
        return true;
    struct hostname_query named = {host, source->labels.namespace, NULL, true};
    const struct service *service = mesh_find_service_named(explanation->mesh, &named);
    for (size_t i = 0; service && i < service->address_count; i++) {
        const struct service_address *address = &service->addresses[i];
        if (service_address_is_vip(address) && address->network == source->network &&
            workload_first_ip(source, ip_is_v4(&address->range.ip))) {
            destination->ip = address->range.ip;
            say(explanation, "%s has the address %s", host, ip_text(&destination->ip).text);
            return true;
        }
    }
    return error_set(error, "\"%s\" is no address, nor the full hostname of a service with one",
                     host);
}

static void say_who_may_answer(struct explanation *explanation, const char *where,
                               const struct expected_peer *peer)
{
    if (peer->identity)
        say(explanation, "%s must prove the identity %s", where, peer->identity);
    for (size_t i = 0; i < peer->alternative_count; i++)
        say(explanation, "%s may prove the service's identity %s", where, peer->alternatives[i]);
}

static const char *judge(struct explanation *explanation, const struct workload *destination,
                         const struct authz_query *query, struct error *reason)
{
    struct authz_verdict verdict =
        authz_check(explanation->mesh, destination, query, clock_monotonic_ms());
    if (verdict.dry_run_policy)
        say(explanation, "the dry-run policy %s matches", verdict.dry_run_policy);
    if (verdict.dry_run_denies)
        say(explanation, "enforcing the dry-run policies would deny it");
    bool allowed = verdict.result == AUTHZ_ALLOW;
    if (verdict.missing) {
        missing_policy_describe(verdict.missing, reason);
        return verdict.result == AUTHZ_PENDING ? "unknown" : "denied";
    }
    if (verdict.policy)
        error_set(reason, "rules[%zu] of the %s policy %s matches", verdict.rule,
                  allowed ? "ALLOW" : "DENY", verdict.policy);
    else if (allowed)
        error_set(reason, "no DENY policy matches, and no ALLOW policy applies");
    else
        error_set(reason, "ALLOW policies apply to %s, and none matches %s from %s to port %u",
                  destination->record.key, query->identity ? query->identity : "plaintext",
                  ip_text(&query->source).text, query->destination.port);
    return allowed ? "allowed" : "denied";
}

static const char *follow_plaintext(struct explanation *explanation, const struct route *route,
                                    struct error *reason)
{
    struct authz_query query = {.source = explanation->query.source_ip,
                                .destination = route->next_hop};
    if (route->workload &&
        strcmp(judge(explanation, route->workload, &query, reason), "allowed") != 0) {
        error_prefix(reason, "if a proxy captures this plaintext, it is denied");
        return "unknown";
    }
    error_set(reason, "it leaves in plaintext, and no policy stops it");
    return "allowed";
}

/* Decides as the proxy at the far end would, given the same mesh. */
static const char *follow(struct explanation *explanation, const struct route *route,
                          struct error *reason)
{
    if (route->resolve)
        say(explanation, "the next hop's address comes from looking up %s", route->resolve);
    if (route->protocol == ROUTE_TCP)
        return follow_plaintext(explanation, route, reason);
    struct address_text authority = address_text(&route->authority);
    if (route->authority_hostname)
        say(explanation, "the tunnel asks for %s:%u", route->authority_hostname,
            route->authority.port);
    else
        say(explanation, "the tunnel asks for %s", authority.text);
    say_who_may_answer(explanation, "the next hop", &route->peer);
    if (route->protocol == ROUTE_DOUBLE_HBONE) {
        say_who_may_answer(explanation, "the far end", &route->inner_peer);
        error_set(reason,
                  "the other network's gateway picks the endpoint, and policies apply there");
        return "unknown";
    }
    if (route->to_waypoint &&
        route->workload->traits->application_tunnel == APPLICATION_TUNNEL_ABSENT) {
        error_set(reason, "the waypoint applies its own policies; explain the next leg --from %s",
                  route->workload->record.key);
        return "unknown";
    }
    struct inbound_query arrival = {route->workload, route->next_hop.ip, authority.text, NULL};
    struct inbound_route inbound;
    if (route_inbound(explanation->mesh, &arrival, &inbound, reason) != REASON_NONE)
        return "no route";
    say(explanation, "the far proxy delivers to %s", address_text(&inbound.target).text);
    struct authz_query query = {explanation->query.source->labels.identity,
                                explanation->query.source_ip,
                                inbound.target,
                                {}};
    const struct ip *tunnel_source =
        workload_first_ip(explanation->query.source, ip_is_v4(&route->next_hop.ip));
    if (tunnel_source && ip_is_v4(tunnel_source) != ip_is_v4(&query.source))
        query.source = *tunnel_source;
    return judge(explanation, route->workload, &query, reason);
}

static json_t *candidate_json(struct explanation *explanation, const struct route *route)
{
    struct error reason;
    explanation->steps = json_array();
    const char *verdict = follow(explanation, route, &reason);
    return json_pack("{ss ss so sb so so ss so}", "protocol", route_protocol_name(route->protocol),
                     "nextHop", address_text(&route->next_hop).text, "workload",
                     route->workload ? json_text(route->workload->record.key) : json_null(),
                     "waypoint", route->to_waypoint, "identity",
                     route->peer.identity ? json_text(route->peer.identity) : json_null(), "steps",
                     explanation->steps, "verdict", verdict, "reason", json_text(reason.text));
}

/* Any candidate may be the one tried, so they must agree for a verdict to be certain. */
static json_t *conclude(json_t *candidates, const struct error *no_route)
{
    const json_t *first = json_array_get(candidates, 0);
    if (!first)
        return json_pack("{ss so}", "verdict", "no route", "reason", json_text(no_route->text));
    json_t *verdict = json_object_get(first, "verdict");
    for (size_t i = 1; i < json_array_size(candidates); i++) {
        if (!json_equal(verdict, json_object_get(json_array_get(candidates, i), "verdict")))
            return json_pack("{ss ss}", "verdict", "unknown", "reason",
                             "it depends on which candidate is tried");
    }
    return json_pack("{sO sO}", "verdict", verdict, "reason", json_object_get(first, "reason"));
}

/* Takes over explanation->steps. NULL when out of memory. */
static json_t *explain_route(struct explanation *explanation, const char *from)
{
    struct outbound_query *query = &explanation->query;
    const struct workload *source = query->source;
    const struct ip *ip = workload_first_ip(source, ip_is_v4(&query->destination.ip));
    if (!ip_parse(from, &query->source_ip) && source->ip_count > 0)
        query->source_ip = ip ? *ip : source->ips[0];
    say(explanation, "the source is %s at %s, with the identity %s", source->record.key,
        ip_text(&query->source_ip).text, source->labels.identity);
    if (!source->hbone)
        say(explanation, "its protocol is not HBONE, so this holds only if a proxy captures it");

    struct route_plan plan;
    struct error no_route;
    route_outbound(explanation->mesh, query, &plan, &no_route);
    if (*plan.wanted && mesh_is_on_demand())
        say(explanation, "a real connection would first ask the control plane for %s", plan.wanted);
    json_t *steps = explanation->steps;
    json_t *candidates = json_array();
    for (size_t i = 0; i < plan.count; i++)
        explanation->failed |=
            json_array_append_new(candidates, candidate_json(explanation, &plan.candidates[i]));
    route_plan_release(&plan);
    json_t *answer = conclude(candidates, &no_route);
    explanation->failed |= json_object_set_new(answer, "steps", steps);
    explanation->failed |= json_object_set_new(answer, "candidates", candidates);
    if (!explanation->failed)
        return answer;
    json_decref(answer);
    return NULL;
}

json_t *explain_json(const char *from, const char *to, struct error *error)
{
    struct explanation explanation = {
        .mesh = mesh_lock(),
        .query = {.dice = dice_roll(), .trace = add_step, .trace_context = &explanation},
        .steps = json_array(),
    };
    json_t *answer = NULL;
    explanation.query.source = find_source(explanation.mesh, from, error);
    if (!explanation.query.source || !find_destination(&explanation, to, error))
        json_decref(explanation.steps);
    else if (!(answer = explain_route(&explanation, from)))
        error_set(error, "out of memory");
    mesh_unlock();
    return answer;
}
