#include "telemetry/access_log.h"

#include <inttypes.h>

enum {
    MOST_FIELDS = 17
};

/* The fields of one line, and the text that they point into. */
struct line {
    struct log_field fields[MOST_FIELDS];
    size_t count;
    struct address_text source;
    struct address_text destination;
    char authority[HOSTNAME_SIZE + sizeof ":65535"];
};

static void add(struct line *line, struct log_field field)
{
    line->fields[line->count++] = field;
}

static void add_if_known(struct line *line, const char *key, const char *text)
{
    if (text && *text)
        add(line, LOG_TEXT(key, text));
}

static void add_address(struct line *line, const char *key, const struct address *address,
                        struct address_text *room)
{
    if (address->port == 0)
        return;
    *room = address_text(address);
    add(line, LOG_BARE(key, room->text));
}

static void add_destination_address(struct line *line, const struct flow_facts *facts)
{
    add_address(line, "dst.addr", facts->actual.port ? &facts->actual : &facts->original,
                &line->destination);
}

static void add_authority(struct line *line, const struct flow_facts *facts)
{
    if (facts->protocol == ROUTE_TCP || facts->authority.port == 0)
        return;
    if (facts->authority_hostname) {
        /* A peer may have chosen this one, so it is quoted. */
        snprintf(line->authority, sizeof line->authority, "%s:%u", facts->authority_hostname,
                 facts->authority.port);
        add(line, LOG_TEXT("dst.hbone_addr", line->authority));
    } else {
        strcpy(line->authority, address_text(&facts->authority).text);
        add(line, LOG_BARE("dst.hbone_addr", line->authority));
    }
}

static void add_workload(struct line *line, const char *const keys[4],
                         const struct workload *workload, const char *identity)
{
    if (workload) {
        /* Baggage names no pod. */
        const struct workload_labels *labels = &workload->labels;
        add_if_known(line, keys[0], *labels->name ? labels->name : labels->workload_name);
        add_if_known(line, keys[1], labels->namespace);
    }
    add_if_known(line, keys[2], identity);
    if (workload)
        add_if_known(line, keys[3], workload->labels.cluster);
}

static void add_direction(struct line *line, const struct flow_facts *facts)
{
    add(line, LOG_TEXT("direction", facts->inbound ? "inbound" : "outbound"));
}

static void describe(struct line *line, const struct flow_facts *facts)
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
    add_if_known(line, "dst.service", facts->service ? facts->service->hostname : NULL);
    add_workload(line, destination, facts->destination_workload,
                 facts->protocol == ROUTE_TCP ? NULL : flow_facts_destination_identity(facts));
    add_direction(line, facts);
}

static void log_opened(const struct flow_facts *facts)
{
    if (!log_enabled(LOG_DEBUG, LOG_ACCESS))
        return;
    struct line line;
    describe(&line, facts);
    log_write(LOG_DEBUG, LOG_ACCESS, "connection opened", line.fields, line.count);
}

/* A peer can have thousands of CONNECTs a second refused, or reset them at once. */
static bool is_worth_a_line(const struct flow_event *event)
{
    bool fruitless =
        event->kind == FLOW_EVENT_FAILED ||
        (event->reason == REASON_RESET && event->bytes->sent + event->bytes->received == 0);
    return !fruitless || !event->facts->inbound ||
           log_ration_allows(event->refusals, LOG_ACCESS, event->now_ms);
}

static void log_complete(const struct flow_event *event)
{
    enum log_level level = event->cause ? LOG_ERROR : LOG_INFO;
    if (!log_enabled(level, LOG_ACCESS) || !is_worth_a_line(event))
        return;
    char duration[sizeof "-9223372036854775808ms"];
    snprintf(duration, sizeof duration, "%" PRId64 "ms",
             MAX(event->now_ms - event->facts->start_ms, 0));
    struct line line;
    describe(&line, event->facts);
    add(&line, LOG_NUMBER("bytes_sent", event->bytes->sent));
    add(&line, LOG_NUMBER("bytes_recv", event->bytes->received));
    add(&line, LOG_TEXT("duration", duration));
    add_if_known(&line, "error", event->cause);
    log_write(level, LOG_ACCESS, "connection complete", line.fields, line.count);
}

static void log_refused(const struct flow_facts *facts, const char *cause, int64_t now_ms)
{
    static _Thread_local struct log_ration ration;
    if (!log_enabled(LOG_WARN, LOG_ACCESS) || !log_ration_allows(&ration, LOG_ACCESS, now_ms))
        return;
    struct line line;
    line.count = 0;
    add_address(&line, "src.addr", &facts->source, &line.source);
    add_destination_address(&line, facts);
    add_direction(&line, facts);
    add_if_known(&line, "error", cause);
    log_write(LOG_WARN, LOG_ACCESS, "connection failed", line.fields, line.count);
}

void access_log_on_event(const struct flow_event *event)
{
    if (event->kind == FLOW_EVENT_OPENED)
        log_opened(event->facts);
    else if (event->kind == FLOW_EVENT_REFUSED)
        log_refused(event->facts, event->cause, event->now_ms);
    else if (event->kind != FLOW_EVENT_INHERITED)
        log_complete(event);
}
