#include "telemetry/flow_fields.h"

#include <inttypes.h>

void flow_fields_add(struct flow_fields *line, struct log_field field)
{
    assert(line->count < FLOW_MOST_FIELDS);
    line->fields[line->count++] = field;
}

void flow_fields_add_text(struct flow_fields *line, const char *key, const char *text)
{
    if (text && *text)
        flow_fields_add(line, LOG_TEXT(key, text));
}

static void add_address(struct flow_fields *line, const char *key, const struct address *address,
                        struct address_text *room)
{
    if (address->port == 0)
        return;
    *room = address_text(address);
    flow_fields_add(line, LOG_BARE(key, room->text));
}

static void add_destination_address(struct flow_fields *line, const struct flow_facts *facts)
{
    add_address(line, "dst.addr", facts->actual.port ? &facts->actual : &facts->original,
                &line->destination);
}

static void add_authority(struct flow_fields *line, const struct flow_facts *facts)
{
    if (facts->protocol == ROUTE_TCP || facts->authority.port == 0)
        return;
    if (facts->authority_hostname) {
        /* A peer may have chosen this one, so it is quoted. */
        snprintf(line->authority, sizeof line->authority, "%s:%u", facts->authority_hostname,
                 facts->authority.port);
        flow_fields_add(line, LOG_TEXT("dst.hbone_addr", line->authority));
    } else {
        strcpy(line->authority, address_text(&facts->authority).text);
        flow_fields_add(line, LOG_BARE("dst.hbone_addr", line->authority));
    }
}

static void add_workload(struct flow_fields *line, const char *const keys[4],
                         const struct workload *workload, const char *identity)
{
    if (workload) {
        /* Baggage names no pod. */
        const struct workload_labels *labels = &workload->labels;
        flow_fields_add_text(line, keys[0], *labels->name ? labels->name : labels->workload_name);
        flow_fields_add_text(line, keys[1], labels->namespace);
    }
    flow_fields_add_text(line, keys[2], identity);
    if (workload)
        flow_fields_add_text(line, keys[3], workload->labels.cluster);
}

static void add_direction(struct flow_fields *line, const struct flow_facts *facts)
{
    flow_fields_add(line, LOG_TEXT("direction", facts->inbound ? "inbound" : "outbound"));
}

void flow_fields_describe(struct flow_fields *line, const struct flow_facts *facts)
{
    static const char *const source[] = {"src.workload", "src.namespace", "src.identity",
                                         "src.cluster"};
    static const char *const destination[] = {"dst.workload", "dst.namespace", "dst.identity",
                                              "dst.cluster"};
    line->count = 0;
    add_address(line, "src.addr", &facts->source, &line->source);
    add_workload(line, source, facts->source_workload, flow_facts_source_identity(facts));
    add_destination_address(line, facts);
    add_authority(line, facts);
    /* Whoever writes a policy from the log needs the port that it will see. */
    if (facts->protocol != ROUTE_TCP && facts->target_port != 0 &&
        (facts->authority_hostname || facts->target_port != facts->authority.port))
        flow_fields_add(line, LOG_NUMBER("dst.port", facts->target_port));
    flow_fields_add_text(line, "dst.service", facts->service ? facts->service->hostname : NULL);
    add_workload(line, destination, facts->destination_workload,
                 facts->protocol == ROUTE_TCP ? NULL : flow_facts_destination_identity(facts));
    add_direction(line, facts);
    if (facts->dry_run_denier) {
        flow_fields_add_text(line, "dry_run", "deny");
        flow_fields_add_text(line, "dry_run_policy", facts->dry_run_denier);
    }
}

void flow_fields_locate(struct flow_fields *line, const struct flow_facts *facts)
{
    line->count = 0;
    add_address(line, "src.addr", &facts->source, &line->source);
    add_destination_address(line, facts);
    add_direction(line, facts);
}

void flow_fields_add_totals(struct flow_fields *line, const struct flow_event *event)
{
    snprintf(line->duration, sizeof line->duration, "%" PRId64 "ms",
             MAX(event->now_ms - event->facts->start_ms, 0));
    flow_fields_add(line, LOG_NUMBER("bytes_sent", event->bytes->sent));
    flow_fields_add(line, LOG_NUMBER("bytes_recv", event->bytes->received));
    flow_fields_add(line, LOG_TEXT("duration", line->duration));
    flow_fields_add_text(line, "error", event->cause);
}
