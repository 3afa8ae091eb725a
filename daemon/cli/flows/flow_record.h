/* What one line of an access log, or of `hboned watch --json`, says of a connection. No I/O. */
#pragma once

#include "base/address.h"
#include "cli/flows/log_fields.h"

/* Its text is "" where the line has none. */
struct flow_end {
    const char *name;
    const char *namespace;
    const char *identity; /* well formed */
    const char *app;      /* its canonical name, which only a watch gives */
    struct address address;
};

enum flow_path {
    PATH_TUNNEL,
    PATH_WAYPOINT, /* outbound only, as is the next. The destination's fields then tell of that hop
                    */
    PATH_GATEWAY,
    PATH_PLAINTEXT,
    PATH_UNKNOWN, /* it failed before it had one */
};

enum flow_outcome {
    OUTCOME_CARRIED,
    OUTCOME_DENIED,
    OUTCOME_FAILED, /* otherwise, and before any byte had passed */
    OUTCOME_COUNT,
};

struct flow_record {
    struct log_fields fields;
    bool inbound;
    struct flow_end source;
    struct flow_end destination;
    struct ip addressed;     /* what the client dialled, if a waypoint stands between */
    uint16_t port;           /* the one that policies judge; at a waypoint, the service's */
    bool is_port_of_service; /* inbound, from ztunnel: it has not logged the application's */
    enum flow_path path;
    enum flow_outcome outcome;
    enum {
        MOMENT_OPEN,
        MOMENT_AUDIT,
        MOMENT_END
    } moment;
    uint64_t bytes; /* both ways */
    uint64_t lost;  /* if not 0, the line says only that a watcher lost so many events */
};

/* Changes `line`, and points into it. For LINE_BROKEN, `*cause` is constant text. */
enum line_kind flow_record_parse(char *line, struct flow_record *out, const char **cause);
