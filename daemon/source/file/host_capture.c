#include "source/file/host_capture.h"

#include "base/buffer.h"
#include "mesh/authz/authz.h"
#include "mesh/authz/policy.h"
#include "mesh/route/route.h"

struct planner {
    const struct host_place *place;
    const struct workload *host;
    const struct settings *options;
    struct host_capture *capture;
    struct buffer destinations; /* of struct cidr */
    bool wants_every_port;
};

static void add_destination(struct planner *planner, const char *network, struct cidr range)
{
    /* Another network's addresses may be anyone's here. */
    if (strcmp(network, planner->host->network) == 0 ||
        strcmp(network, planner->options->network) == 0)
        buffer_append(&planner->destinations, &range, sizeof range);
}

static struct cidr cidr_everything(bool v4)
{
    struct cidr range;
    cidr_parse(v4 ? "0.0.0.0/0" : "::/0", &range);
    return range;
}

static void add_workload(struct planner *planner, const struct workload *workload)
{
    for (size_t i = 0; (workload->hbone || workload->traits->waypoint) && i < workload->ip_count;
         i++)
        add_destination(planner, workload->network, cidr_of_host(&workload->ips[i]));
}

static void add_service(struct planner *planner, const struct service *service)
{
    for (size_t i = 0; i < service->address_count; i++)
        add_destination(planner, service->addresses[i].network, service->addresses[i].range);
}

static bool is_port_field(const struct policy_term *term)
{
    return term->kind == TERM_FIELD && term->field == FIELD_DESTINATION_PORT;
}

/* Whether the rule can match only on ports that it lists. */
static bool is_bound_to_ports(const struct policy_term *rule)
{
    POLICY_CHILDREN (clause, rule) {
        bool bound = clause->span > 1;
        POLICY_CHILDREN (match, clause) {
            bool lists_ports = false;
            POLICY_CHILDREN (field, match)
                lists_ports |= is_port_field(field) && !field->negated;
            bound &= lists_ports;
        }
        if (bound)
            return true;
    }
    return false;
}

static bool looks_only_at_ports(const struct policy_term *rule)
{
    for (const struct policy_term *term = rule; term < rule + rule->span; term++)
        if (term->kind == TERM_FIELD && !is_port_field(term))
            return false;
    return true;
}

static bool add_rule(struct planner *planner, const struct policy *policy,
                     const struct policy_term *rule, struct error *error)
{
    bool is_bound = is_bound_to_ports(rule);
    bool admits_anyone = !policy->deny && looks_only_at_ports(rule);
    planner->wants_every_port |= !is_bound && !planner->place->lists_inbound;
    for (const struct policy_term *field = rule; field < rule + rule->span; field++) {
        if (!is_port_field(field))
            continue;
        /* "All ports but these" names the others. */
        planner->wants_every_port |= field->negated && !is_bound;
        POLICY_CHILDREN (entry, field) {
            if (!port_set_has(&planner->place->exempt, entry->port))
                port_set_put(&planner->capture->inbound, entry->port, true);
            else if (field->negated ? !policy->deny : !admits_anyone)
                return error_set(error,
                                 "the policy %s restricts port %u, which is never captured: it is "
                                 "SSH's, or in exemptPorts. Take the port out of the policy, and "
                                 "guard it with the firewall",
                                 policy->record.key, entry->port);
        }
    }
    return true;
}

static bool add_policy(struct planner *planner, const struct policy *policy, struct error *error)
{
    if (policy->dry_run || !authz_applies(policy, planner->host))
        return true;
    planner->capture->has_policies = true;
    bool admits_nobody = !policy->deny && policy->terms->span == 1;
    planner->wants_every_port |= admits_nobody && !planner->place->lists_inbound;
    POLICY_CHILDREN (rule, policy->terms) {
        if (!add_rule(planner, policy, rule, error))
            return false;
    }
    return true;
}

static bool is_port_of(const char *listener, uint16_t port)
{
    char host[sizeof(struct address_text)];
    uint16_t own;
    return address_split(listener, host, sizeof host, &own) && own == port;
}

bool host_port_is_daemons(const struct settings *options, uint16_t port)
{
    return port == PORT_OUTBOUND || port == PORT_PLAINTEXT || port == PORT_HBONE ||
           is_port_of(options->stats_address, port) || is_port_of(options->readiness_address, port);
}

/* The daemon's HTTP endpoints are captured only by name, so that they answer when it is unwell. */
static void add_every_port(const struct settings *options, struct host_capture *capture)
{
    for (uint16_t port = 1; port != 0; port++)
        if (!port_set_has(&capture->exempt, port) && !host_port_is_daemons(options, port))
            port_set_put(&capture->inbound, port, true);
}

bool host_capture_plan(const struct host_place *place, const struct workload *host,
                       const struct mesh_change *mesh, const struct settings *options,
                       struct host_capture *out, struct error *error)
{
    *out = (struct host_capture){.inbound = place->inbound, .exempt = place->exempt};
    struct planner planner = {.place = place, .host = host, .options = options, .capture = out};
    for (size_t i = 0; i < mesh->range_count; i++)
        add_destination(&planner, host->network, mesh->ranges[i]);
    for (size_t i = 0; i < place->outbound_count; i++)
        add_destination(&planner, host->network, place->outbound[i]);
    /* So that a watch shows what is still plaintext, and a dry run what it would cut. */
    for (size_t i = 0; i < place->spared.count; i++)
        add_destination(&planner, host->network, place->spared.ranges[i]);
    planner.wants_every_port = place->is_of_fleet && !place->lists_inbound;
    /* The rules stand before istiod has said a word, so they cannot follow from what it says. */
    if (options->xds_address[0]) {
        for (int v4 = 0; !place->lists_outbound && v4 <= 1; v4++)
            add_destination(&planner, host->network, cidr_everything(v4));
        planner.wants_every_port = !place->lists_inbound;
        out->has_policies = true;
    }
    bool good = true;
    for (size_t i = 0; good && i < mesh->added.count; i++) {
        const struct record *record = mesh->added.records[i];
        if (record->kind == RECORD_WORKLOAD)
            add_workload(&planner, (const struct workload *)record);
        else if (record->kind == RECORD_SERVICE)
            add_service(&planner, (const struct service *)record);
        else
            good = add_policy(&planner, (const struct policy *)record, error);
    }
    if (planner.wants_every_port)
        add_every_port(options, out);
    static const uint16_t never[] = {0, PORT_OUTBOUND, PORT_PLAINTEXT, PORT_HBONE};
    for (size_t i = 0; i < ARRAY_LENGTH(never); i++)
        port_set_put(&out->inbound, never[i], false);
    out->destinations = (struct cidr *)planner.destinations.data;
    out->destination_count = planner.destinations.length / sizeof *out->destinations;
    return good && (!planner.destinations.failed || error_set(error, "out of memory"));
}

bool host_capture_judges(const struct host_place *place, const struct workload *host,
                         const struct mesh_change *mesh, const struct settings *options,
                         uint16_t port, bool *judges, struct error *error)
{
    struct host_capture capture = {.inbound = place->inbound};
    struct planner planner = {place, host, options, &capture,
                              .wants_every_port = place->is_of_fleet && !place->lists_inbound};
    /* A file's policies are its first records. */
    for (size_t i = 0; i < mesh->added.count && mesh->added.records[i]->kind == RECORD_POLICY; i++)
        if (!add_policy(&planner, (const struct policy *)mesh->added.records[i], error))
            return false;
    *judges = port_set_has(&capture.inbound, port) ||
              (planner.wants_every_port && !port_set_has(&place->exempt, port) &&
               !host_port_is_daemons(options, port));
    return true;
}

void host_capture_free(struct host_capture *capture)
{
    free(capture->destinations);
    capture->destinations = NULL;
    capture->destination_count = 0;
}

bool host_captures_leaving(const struct host_capture *capture, const struct address *destination)
{
    if (port_set_has(&capture->exempt, destination->port) || ip_is_loopback(&destination->ip))
        return false;
    for (size_t i = 0; i < capture->destination_count; i++)
        if (cidr_contains(&capture->destinations[i], &destination->ip))
            return true;
    return false;
}

bool host_captures_arriving(const struct host_capture *capture, uint16_t port)
{
    return port_set_has(&capture->inbound, port);
}
