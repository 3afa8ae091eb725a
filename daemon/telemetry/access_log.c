#include "telemetry/access_log.h"

#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>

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

void access_log_opened(const struct flow_facts *facts)
{
    if (!log_enabled(LOG_DEBUG, LOG_ACCESS))
        return;
    struct line line;
    describe(&line, facts);
    log_write(LOG_DEBUG, LOG_ACCESS, "connection opened", line.fields, line.count);
}

void access_log_complete(const struct flow_facts *facts, const struct byte_counts *bytes,
                         const char *cause, int64_t now_ms)
{
    enum log_level level = cause ? LOG_ERROR : LOG_INFO;
    if (!log_enabled(level, LOG_ACCESS))
        return;
    char duration[sizeof "-9223372036854775808ms"];
    snprintf(duration, sizeof duration, "%" PRId64 "ms", MAX(now_ms - facts->start_ms, 0));
    struct line line;
    describe(&line, facts);
    add(&line, LOG_NUMBER("bytes_sent", bytes->sent));
    add(&line, LOG_NUMBER("bytes_recv", bytes->received));
    add(&line, LOG_TEXT("duration", duration));
    add_if_known(&line, "error", cause);
    log_write(level, LOG_ACCESS, "connection complete", line.fields, line.count);
}

void access_log_refused(const struct flow_facts *facts, const char *cause, int64_t now_ms)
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
