/* Passes flow events to those who watch, as lines of JSON in the form of the access log. A worker
 * never waits for a watcher: what does not fit in its buffer is counted, and lost. */
#pragma once

#include "base/buffer.h"
#include "telemetry/flow_event.h"

enum {
    WATCHERS_MOST = 8,
    WATCHER_BUFFER_BYTES = 2 * MIB,
};

struct watcher;

/* With no watcher, this is one load. */
void watchers_on_event(const struct flow_event *event);
/* Appends the line of a flow that was open before a watch began. From the flow's worker. */
void watchers_describe_live(const struct flow_facts *facts, const struct byte_counts *bytes,
                            int64_t now_ms, struct buffer *out);

/* The rest is for the control thread. */

/* NULL past WATCHERS_MOST, or when out of memory. */
struct watcher *watcher_new(void);
void watcher_free(struct watcher *watcher);
/* Appends the lines since the last call, and then one that counts those that were lost. */
void watcher_take(struct watcher *watcher, struct buffer *out);
