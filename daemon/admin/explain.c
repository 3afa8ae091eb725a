/* Reads the question, finds the routes that the connection may take, and sums up their verdicts. */
#include "admin/explain.h"

#include "admin/explanation.h"
#include "base/dice.h"
#include "base/name.h"
#include "mesh/endpoints.h"
#include "settings/settings.h"
#include "source/file/config_source.h"
#include "json/json_text.h"

static const char *const verdict_names[] = {[VERDICT_ALLOWED] = "allowed",
                                            [VERDICT_DENIED] = "denied",
                                            [VERDICT_NO_ROUTE] = "no route",
                                            [VERDICT_UNKNOWN] = "unknown"};

struct survey {
    struct explanation explanation;
    json_t *candidates;
    bool seen[VERDICT_COUNT];
    enum verdict verdict; /* of all so far */
    struct error reason;
};

static void add_step(void *survey, const char *sentence)
{
    explanation_say(&((struct survey *)survey)->explanation, "%s", sentence);
}

void explanation_say(struct explanation *explanation, const char *format, ...)
{
    if (!explanation->steps)
        return;
    char sentence[sizeof(struct error)];
    FORMAT_INTO(sentence, format);
    explanation->failed |= json_array_append_new(explanation->steps, json_text(sentence)) != 0;
}

/* An address that no workload has is a source too, with no record. */
static bool find_source(struct explanation *explanation, const char *from, struct error *error)
{
    struct outbound_query *query = &explanation->query;
    const struct mesh *mesh = explanation->mesh;
    bool by_ip = ip_parse(from, &query->source_ip);
    if (by_ip && (query->source = mesh_find_workload(mesh, settings.network, &query->source_ip)))
        return true;
    for (enum record_origin origin = 0; origin < ORIGIN_COUNT; origin++) {
        query->source =
            (const struct workload *)mesh_find_record(mesh, RECORD_WORKLOAD, origin, from);
        if (query->source)
            return true;
    }
    const struct record *record;
    for (size_t at = 0; (record = mesh_next_record(mesh, RECORD_WORKLOAD, &at));) {
        const struct workload *workload = (const struct workload *)record;
        if (by_ip ? !workload_has_ip(workload, &query->source_ip) || workload->traits->host_network
                  : !name_is_called(from, workload->labels.namespace, workload->labels.name))
            continue;
        if (query->source)
            return error_set(error, "\"%s\" could be %s or %s; give --from one of those", from,
                             query->source->record.key, record->key);
        query->source = workload;
    }
    return query->source || by_ip ||
           error_set(error, "the mesh has no workload \"%s\"; hboned status lists this node's",
                     from);
}

/* Any route may be the one taken, so all must agree for a verdict to be certain. */
static void tally(struct survey *survey, enum verdict verdict, const char *reason)
{
    size_t kinds_before = 0;
    for (enum verdict kind = 0; kind < VERDICT_COUNT; kind++)
        kinds_before += survey->seen[kind];
    if (kinds_before == 0) {
        survey->verdict = verdict;
        error_set(&survey->reason, "%s", reason);
    } else if (!survey->seen[verdict]) {
        survey->verdict = VERDICT_UNKNOWN;
        error_set(&survey->reason, "it depends on the way that it takes; one ends as %s: %s",
                  verdict_names[verdict], reason);
    }
    survey->seen[verdict] = true;
}

static void doubt(struct survey *survey, const char *why)
{
    error_prefix(&survey->reason, "%s. Otherwise, %s", why, verdict_names[survey->verdict]);
    survey->verdict = VERDICT_UNKNOWN;
}

/* Counts a route without showing it. */
static void add_undrawn(void *context, const struct route *route)
{
    struct survey *survey = context;
    struct explanation silent = survey->explanation;
    struct error reason;
    silent.steps = NULL;
    enum verdict verdict = explanation_follow(&silent, route, &reason);
    if (route->workload)
        error_prefix(&reason, "at %s", route->workload->record.key);
    tally(survey, verdict, reason.text);
}

static void add_candidate(struct survey *survey, const struct route *route)
{
    struct explanation own = survey->explanation;
    struct error reason;
    own.steps = json_array();
    enum verdict verdict = explanation_follow(&own, route, &reason);
    tally(survey, verdict, reason.text);
    json_t *candidate = json_pack(
        "{ss ss so sb so so ss so}", "protocol", route_protocol_name(route->protocol), "nextHop",
        address_text(&route->next_hop).text, "workload",
        json_optional_text(route->workload ? route->workload->record.key : NULL), "waypoint",
        route->to_waypoint, "identity", json_optional_text(route->peer.identity), "steps",
        own.steps, "verdict", verdict_names[verdict], "reason", json_text(reason.text));
    survey->explanation.failed |=
        json_array_append_new(survey->candidates, candidate) != 0 || own.failed;
}

static void survey_captured(struct survey *survey)
{
    struct outbound_query query = survey->explanation.query;
    query.dice = dice_roll();
    query.trace = add_step;
    query.trace_context = survey;
    struct route_plan plan;
    struct error no_route;
    enum reason reason = route_outbound(survey->explanation.mesh, &query, &plan, &no_route);
    if (reason != REASON_NONE)
        tally(survey, reason == REASON_DENIED ? VERDICT_DENIED : VERDICT_NO_ROUTE, no_route.text);
    for (size_t i = 0; i < plan.count; i++)
        add_candidate(survey, &plan.candidates[i]);
    route_visit_all(survey->explanation.mesh, &query, add_undrawn, survey);
    if (*plan.wanted && mesh_is_on_demand(survey->explanation.mesh)) {
        error_set(&no_route, "the control plane, which a real connection asks first, may know %s",
                  plan.wanted);
        doubt(survey, no_route.text);
    }
    route_plan_release(&plan);
}

/* As kube-proxy would: waypoints and locality play no part. */
static void survey_endpoints(struct survey *survey, const struct service *service)
{
    const struct outbound_query *query = &survey->explanation.query;
    uint16_t port = query->destination.port;
    size_t count = 0;
    explanation_say(&survey->explanation, "%s is service %s, which the network must balance",
                    ip_text(&query->destination.ip).text, service->record.key);
    for (size_t i = 0; port_map_find(&service->ports, port) && i < service->endpoints->count; i++) {
        const struct workload *endpoint = service->endpoints->workloads[i];
        const struct ip *ip = workload_first_ip(endpoint, ip_is_v4(&query->destination.ip));
        uint16_t target_port = workload_target_port(endpoint, service, port);
        if (!ip || target_port == 0 ||
            strcmp(endpoint->network, explanation_network(&survey->explanation)) != 0 ||
            (endpoint->unhealthy && !service->balancing.allow_unhealthy))
            continue;
        struct route route = {.next_hop = {*ip, target_port}, .workload = endpoint};
        if (count++ < ROUTE_MOST_ENDPOINTS)
            add_candidate(survey, &route);
        else
            add_undrawn(survey, &route);
    }
    if (count == 0)
        add_candidate(survey, &(struct route){.next_hop = query->destination});
    else if (survey->verdict == VERDICT_ALLOWED)
        doubt(survey, "it fails unless kube-proxy or its like serves the address");
}

static void survey_uncaptured(struct survey *survey)
{
    const struct explanation *explanation = &survey->explanation;
    const struct address *destination = &explanation->query.destination;
    const struct workload *workload =
        mesh_find_workload(explanation->mesh, explanation_network(explanation), &destination->ip);
    const struct service *service =
        mesh_find_service(explanation->mesh, explanation_network(explanation), &destination->ip,
                          explanation_namespace(explanation));
    if (service && !workload && service->balancing.mode != BALANCE_PASSTHROUGH)
        survey_endpoints(survey, service);
    else
        add_candidate(survey, &(struct route){.next_hop = *destination, .workload = workload});
}

/* Adds what happens if the source is a host that leaves the port uncaptured. */
static void survey_as_host(struct survey *survey)
{
    struct survey host = {.explanation = survey->explanation, .candidates = survey->candidates};
    explanation_say(&host.explanation, "if the source is a host, port %u leaves it in plaintext",
                    host.explanation.query.destination.port);
    survey_uncaptured(&host);
    survey->explanation.failed = host.explanation.failed;
    error_prefix(&host.reason, "if the source is a host, %s", verdict_names[host.verdict]);
    if (host.verdict != survey->verdict)
        doubt(survey, host.reason.text);
}

/* NULL if a proxy takes the connection as it leaves. */
static const char *why_uncaptured(const struct explanation *explanation)
{
    const struct workload *source = explanation->query.source;
    if (!source)
        return "the mesh does not know the source";
    const struct host_capture *host = config_source_host_capture(source);
    if (host && !host_captures_leaving(host, &explanation->query.destination))
        return "the host does not capture this address and port";
    if (!source->hbone && !explanation_serves(explanation->mesh, source))
        return "the source's protocol is not HBONE";
    return NULL;
}

static void survey_from_source(struct survey *survey)
{
    struct explanation *explanation = &survey->explanation;
    const struct workload *source = explanation->query.source;
    const struct address *destination = &explanation->query.destination;
    const char *why = why_uncaptured(explanation);
    if (ip_is_loopback(&destination->ip) || (source && workload_has_ip(source, &destination->ip))) {
        tally(survey, VERDICT_ALLOWED, "it never leaves the source, so nothing captures it");
    } else if (!explanation_has_family(explanation, ip_is_v4(&destination->ip))) {
        tally(survey, VERDICT_NO_ROUTE, "the source has no address of that family");
    } else if (why) {
        explanation_say(explanation, "%s, so it leaves in plaintext, with no identity", why);
        survey_uncaptured(survey);
    } else {
        survey_captured(survey);
        if (explanation_may_exempt(explanation->mesh, source, destination->port))
            survey_as_host(survey);
    }
}

/* The application's address has the family of its destination. */
static void settle_source_ip(struct explanation *explanation)
{
    struct outbound_query *query = &explanation->query;
    const struct workload *source = query->source;
    if (!source)
        return;
    bool v4 = ip_is_v4(&query->destination.ip);
    if (!workload_has_ip(source, &query->source_ip) || ip_is_v4(&query->source_ip) != v4) {
        const struct ip *ip = workload_first_ip(source, v4);
        query->source_ip = ip ? *ip : source->ip_count > 0 ? source->ips[0] : ip_wildcard(v4);
    }
    explanation_say(explanation, "the source is %s at %s, with the identity %s", source->record.key,
                    ip_text(&query->source_ip).text, source->labels.identity);
}

/* A headless service leaves the choice among its addresses to the application. */
static void survey_targets(struct survey *survey, const struct explain_targets *targets)
{
    struct explanation *explanation = &survey->explanation;
    for (size_t i = 0; i < MIN(targets->count, EXPLAIN_MOST_TARGETS); i++) {
        explanation->query.destination = (struct address){targets->ips[i], targets->port};
        if (i == 0)
            settle_source_ip(explanation);
        survey_from_source(survey);
    }
    if (targets->count > EXPLAIN_MOST_TARGETS)
        doubt(survey, "not all of its endpoints were looked at");
}

json_t *explain_json(const char *from, const char *to, struct error *error)
{
    struct survey survey = {.explanation = {.mesh = mesh_lock(), .steps = json_array()},
                            .candidates = json_array()};
    struct explanation *explanation = &survey.explanation;
    json_t *answer = NULL;
    struct explain_targets targets;
    if (find_source(explanation, from, error) &&
        explanation_find_targets(explanation, to, &targets, error)) {
        survey_targets(&survey, &targets);
        if (!explanation->failed)
            answer = json_pack("{ss so sO sO}", "verdict", verdict_names[survey.verdict], "reason",
                               json_text(survey.reason.text), "steps", explanation->steps,
                               "candidates", survey.candidates);
        if (!answer)
            error_set(error, "out of memory");
    }
    mesh_unlock();
    json_decref(explanation->steps);
    json_decref(survey.candidates);
    return answer;
}
