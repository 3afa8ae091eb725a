/* The one stream of what happens to flows. Each event goes to every reader at once, on the flow's
 * worker: to the metrics (traffic.c, dry_runs.c), the access log, and any watcher. */
#pragma once

#include "base/reason.h"
#include "log/log.h"
#include "telemetry/flow_facts.h"

enum flow_event_kind {
    FLOW_EVENT_OPENED,
    FLOW_EVENT_INHERITED, /* a predecessor opened it */
    FLOW_EVENT_AUDITED,   /* since either, a dry-run policy has come that would deny it */
    FLOW_EVENT_CLOSED,    /* after one of the first two */
    FLOW_EVENT_FAILED,    /* it had a route, and never opened */
    FLOW_EVENT_REFUSED,   /* nothing but addresses was known */
};

struct flow_event {
    enum flow_event_kind kind;
    const struct flow_facts *facts;
    const struct byte_counts *bytes;
    enum reason reason; /* for the last three kinds */
    const char *cause;  /* NULL after a clean end */
    int64_t now_ms;
    /* Set when the flow opens, to the totals of its series. The flow adds to them as bytes pass. */
    struct byte_counts **series_bytes;
    struct log_ration *refusals; /* its pod's, for lines that a peer can cause at will */
};

void flow_event_report(const struct flow_event *event);
