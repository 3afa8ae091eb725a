#include "telemetry/watchers.h"

#include "base/clock.h"
#include "log/log_line.h"
#include "telemetry/flow_fields.h"

#include <pthread.h>

struct watcher {
    LIST_ENTRY(watcher) listed;
    uint64_t lost;
    size_t length;
    unsigned filling; /* the half that workers append to. The other is the control thread's */
    char halves[2][WATCHER_BUFFER_BYTES];
};

/* Held only to copy one line, or to swap the halves. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, watcher) watchers;
static atomic_uint watcher_count;

static size_t format(char out[LOG_LINE_SIZE], const char *message, const struct log_field *fields,
                     size_t count)
{
    struct log_entry entry = {LOG_INFO, LOG_ACCESS, clock_read_us(CLOCK_REALTIME),
                              message,  fields,     count};
    return log_line_format(out, &entry, true);
}

static const char *event_word(const struct flow_event *event)
{
    if (event->reason == REASON_DENIED)
        return "deny";
    switch (event->kind) {
    case FLOW_EVENT_OPENED:
        return "open";
    case FLOW_EVENT_INHERITED:
        return "live";
    case FLOW_EVENT_AUDITED:
        return "audit";
    case FLOW_EVENT_CLOSED:
        return "close";
    case FLOW_EVENT_FAILED:
    case FLOW_EVENT_REFUSED:
        break;
    }
    return "fail";
}

static const char *app_of(const struct workload *workload)
{
    return workload ? workload->labels.canonical_name : NULL;
}

static size_t format_event(char out[LOG_LINE_SIZE], const struct flow_event *event)
{
    const struct flow_facts *facts = event->facts;
    bool has_opened = event->kind < FLOW_EVENT_FAILED;
    struct flow_fields line;
    flow_fields_describe(&line, facts);
    flow_fields_add_text(&line, "event", event_word(event));
    flow_fields_add_text(&line, "verdict",
                         event->reason == REASON_DENIED ? "denied"
                         : has_opened                   ? "allowed"
                                                        : "failed");
    flow_fields_add_text(&line, "policy", facts->policy);
    flow_fields_add_text(&line, "security",
                         facts->protocol == ROUTE_TCP ? "plaintext" : "mutual_tls");
    flow_fields_add_text(&line, "src.app", app_of(facts->source_workload));
    flow_fields_add_text(&line, "dst.app", app_of(facts->destination_workload));
    flow_fields_add_totals(&line, event);
    return format(out, "flow", line.fields, line.count);
}

/* Apart, so that a flow with no watcher does not pay for the stack of a line. */
__attribute__((noinline)) static void deliver(const struct flow_event *event)
{
    char text[LOG_LINE_SIZE];
    size_t length = format_event(text, event);
    pthread_mutex_lock(&lock);
    struct watcher *watcher;
    LIST_FOREACH (watcher, &watchers, listed) {
        /* After one loss all are lost, so that the count stands where the gap is. */
        if (watcher->lost > 0 || length > WATCHER_BUFFER_BYTES - watcher->length) {
            watcher->lost++;
            continue;
        }
        memcpy(watcher->halves[watcher->filling] + watcher->length, text, length);
        watcher->length += length;
    }
    pthread_mutex_unlock(&lock);
}

void watchers_on_event(const struct flow_event *event)
{
    if (atomic_load_explicit(&watcher_count, memory_order_relaxed) > 0)
        deliver(event);
}

void watchers_describe_live(const struct flow_facts *facts, const struct byte_counts *bytes,
                            int64_t now_ms, struct buffer *out)
{
    char text[LOG_LINE_SIZE];
    struct flow_event event = {FLOW_EVENT_INHERITED, facts, bytes, .now_ms = now_ms};
    buffer_append(out, text, format_event(text, &event));
}

struct watcher *watcher_new(void)
{
    struct watcher *watcher = watcher_count < WATCHERS_MOST ? calloc(1, sizeof *watcher) : NULL;
    if (!watcher)
        return NULL;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&watchers, watcher, listed);
    watcher_count++;
    pthread_mutex_unlock(&lock);
    return watcher;
}

void watcher_free(struct watcher *watcher)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(watcher, listed);
    watcher_count--;
    pthread_mutex_unlock(&lock);
    free(watcher);
}

void watcher_take(struct watcher *watcher, struct buffer *out)
{
    pthread_mutex_lock(&lock);
    const char *lines = watcher->halves[watcher->filling];
    size_t length = watcher->length;
    uint64_t lost = watcher->lost;
    watcher->filling ^= 1;
    watcher->length = watcher->lost = 0;
    pthread_mutex_unlock(&lock);

    buffer_append(out, lines, length);
    if (lost == 0)
        return;
    char text[LOG_LINE_SIZE];
    struct log_field fields[] = {LOG_TEXT("event", "lost"), LOG_NUMBER("count", lost)};
    buffer_append(out, text, format(text, "events lost", fields, ARRAY_LENGTH(fields)));
}
