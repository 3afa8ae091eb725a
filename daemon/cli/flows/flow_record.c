#include "cli/flows/flow_record.h"

#include "mesh/identity.h"

static bool is(const char *text, const char *word)
{
    return strcmp(text, word) == 0;
}

/* `values` are an end's five, in the order of enum log_key. */
static bool read_end(const char *const *values, struct flow_end *out)
{
    *out = (struct flow_end){values[KEY_SRC_WORKLOAD], values[KEY_SRC_NAMESPACE],
                             values[KEY_SRC_IDENTITY], .app = values[KEY_SRC_APP]};
    return address_parse(values[KEY_SRC_ADDRESS], &out->address) &&
           (!*out->identity ||
            identity_parse(out->identity, strlen(out->identity), &(struct identity_parts){0}));
}

static bool read_path(struct flow_record *record, bool has_route)
{
    const char *const *values = record->fields.values;
    record->port = record->destination.address.port;
    if (!*values[KEY_AUTHORITY]) {
        record->path = has_route && !*record->source.identity ? PATH_PLAINTEXT : PATH_UNKNOWN;
        return true;
    }
    char host[HOSTNAME_SIZE];
    if (!address_split(values[KEY_AUTHORITY], host, sizeof host, &record->port) ||
        (*values[KEY_PORT] && !port_parse(values[KEY_PORT], &record->port)))
        return false;
    bool by_ip = ip_parse(host, &record->addressed);
    record->is_port_of_service = record->inbound && !by_ip && !*values[KEY_PORT];
    if (record->inbound || (by_ip && ip_equal(&record->addressed, &record->destination.address.ip)))
        record->path = PATH_TUNNEL;
    else
        record->path = by_ip ? PATH_WAYPOINT : PATH_GATEWAY;
    return true;
}

static enum flow_outcome outcome_of(const struct flow_record *record)
{
    const char *event = record->fields.values[KEY_EVENT];
    const char *error = record->fields.values[KEY_ERROR];
    if (*event)
        return is(event, "deny")   ? OUTCOME_DENIED
               : is(event, "fail") ? OUTCOME_FAILED
                                   : OUTCOME_CARRIED;
    if (!*error)
        return OUTCOME_CARRIED;
    if (strstr(error, "policy rejection") || strstr(error, "policy change") ||
        strstr(error, "status: 401"))
        return OUTCOME_DENIED;
    return record->bytes > 0 ? OUTCOME_CARRIED : OUTCOME_FAILED;
}

static enum line_kind broken(const char **cause, const char *text)
{
    *cause = text;
    return LINE_BROKEN;
}

enum line_kind flow_record_parse(char *line, struct flow_record *out, const char **cause)
{
    *out = (struct flow_record){0};
    enum line_kind kind = log_fields_parse(line, &out->fields);
    if (kind != LINE_ACCESS)
        return kind == LINE_OTHER ? kind : broken(cause, "it is cut short or mangled");
    const char *const *values = out->fields.values;
    const char *event = values[KEY_EVENT];
    const char *message = values[KEY_MESSAGE];
    if ((out->lost = is(event, "lost") ? strtoull(values[KEY_LOST], NULL, 10) : 0) > 0)
        return LINE_ACCESS;

    /* ztunnel logs "connection opened" before it knows whether the peer will have it. */
    bool is_complete = is(message, "connection complete");
    if (is(event, "open") || is(event, "live"))
        out->moment = MOMENT_OPEN;
    else if (is(event, "audit") || is(message, "connection would be denied"))
        out->moment = MOMENT_AUDIT;
    else if (*event || is_complete || is(message, "connection failed"))
        out->moment = MOMENT_END;
    else if (is(message, "connection opened") || !*values[KEY_SRC_ADDRESS])
        return LINE_OTHER;
    else
        return broken(cause, "its message is not one of the access log's");

    /* An error comes last, so a line that has lost its end might pass for a success. */
    out->inbound = is(values[KEY_DIRECTION], "inbound");
    if ((!out->inbound && !is(values[KEY_DIRECTION], "outbound")) ||
        (is_complete && !*values[KEY_DURATION]) ||
        (is(message, "connection failed") && !*values[KEY_ERROR]))
        return broken(cause, "it is cut short");
    if (!read_end(values + KEY_SRC_ADDRESS, &out->source) ||
        !read_end(values + KEY_DST_ADDRESS, &out->destination))
        return broken(cause, "an address or an identity is missing or malformed");
    out->bytes =
        strtoull(values[KEY_BYTES_SENT], NULL, 10) + strtoull(values[KEY_BYTES_RECEIVED], NULL, 10);
    out->outcome = outcome_of(out);
    bool has_route = *event ? out->outcome != OUTCOME_FAILED || *out->destination.namespace
                            : !is(message, "connection failed");
    return read_path(out, has_route) ? LINE_ACCESS
                                     : broken(cause, "dst.hbone_addr or dst.port is malformed");
}
