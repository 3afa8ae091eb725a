#include "telemetry/access_log.h"

#include "telemetry/flow_fields.h"

static void log_live(enum log_level level, const char *message, const struct flow_facts *facts)
{
    if (!log_enabled(level, LOG_ACCESS))
        return;
    struct flow_fields line;
    flow_fields_describe(&line, facts);
    log_write(level, LOG_ACCESS, message, line.fields, line.count);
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
    struct flow_fields line;
    flow_fields_describe(&line, event->facts);
    flow_fields_add_totals(&line, event);
    log_write(level, LOG_ACCESS, "connection complete", line.fields, line.count);
}

static void log_refused(const struct flow_facts *facts, const char *cause, int64_t now_ms)
{
    static _Thread_local struct log_ration ration;
    if (!log_enabled(LOG_WARN, LOG_ACCESS) || !log_ration_allows(&ration, LOG_ACCESS, now_ms))
        return;
    struct flow_fields line;
    flow_fields_locate(&line, facts);
    flow_fields_add_text(&line, "error", cause);
    log_write(LOG_WARN, LOG_ACCESS, "connection failed", line.fields, line.count);
}

void access_log_on_event(const struct flow_event *event)
{
    if (event->kind == FLOW_EVENT_OPENED)
        log_live(LOG_DEBUG, "connection opened", event->facts);
    else if (event->kind == FLOW_EVENT_AUDITED)
        log_live(LOG_INFO, "connection would be denied", event->facts);
    else if (event->kind == FLOW_EVENT_REFUSED)
        log_refused(event->facts, event->cause, event->now_ms);
    else if (event->kind != FLOW_EVENT_INHERITED)
        log_complete(event);
}
