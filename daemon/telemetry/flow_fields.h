/* A flow as the fields of a line, which the access log and the watchers share. */
#pragma once

#include "log/log.h"
#include "telemetry/flow_event.h"

enum {
    FLOW_MOST_FIELDS = 28
};

/* The fields, and the text that they point into. */
struct flow_fields {
    struct log_field fields[FLOW_MOST_FIELDS];
    size_t count;
    struct address_text source;
    struct address_text destination;
    char authority[HOSTNAME_SIZE + sizeof ":65535"];
    char duration[sizeof "-9223372036854775808ms"];
};

/* Each of these two begins the line: with all that is known of its ends, or only their addresses.
 */
void flow_fields_describe(struct flow_fields *line, const struct flow_facts *facts);
void flow_fields_locate(struct flow_fields *line, const struct flow_facts *facts);

/* Its bytes and duration so far, and the cause if it has one. */
void flow_fields_add_totals(struct flow_fields *line, const struct flow_event *event);
void flow_fields_add(struct flow_fields *line, struct log_field field);
/* NULL and "" add nothing. */
void flow_fields_add_text(struct flow_fields *line, const char *key, const char *text);
