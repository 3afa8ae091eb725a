#include "admin/watch.h"

#include "base/clock.h"
#include "io/worker.h"
#include "proxy/site.h"
#include "telemetry/watchers.h"

/* The census of open flows goes a slice at a time, and no faster than the watcher reads. */
enum census_state {
    CENSUS_WAITING, /* sites keep one place for it, so watches take turns */
    CENSUS_RUNNING,
    CENSUS_DONE,
};

enum {
    CENSUS_PATIENCE_MS = 1000 /* with a watcher that does not read, while another waits */
};

struct watch {
    struct http_source source;
    struct watcher *watcher;
    enum census_state census;
    unsigned worker; /* that the census has come to */
    int64_t sliced_ms;
};

struct slice {
    struct buffer *body;
    bool is_last;
};

static struct watch *census_taker;

static void begin_census(void *unused UNUSED)
{
    for (struct site *site = NULL; (site = site_next(site));) {
        site->awaits_census = true;
        site->flows.is_sweeping[SWEEP_CENSUS] = false;
    }
}

static void list_flow(void *body, struct flow *flow)
{
    if (flow->state == FLOW_ESTABLISHED)
        watchers_describe_live(&flow->facts, &flow->relay.bytes, worker_now_ms(), body);
}

static void take_slice(void *argument)
{
    struct slice *slice = argument;
    int64_t until_us = clock_monotonic_us() + SWEEP_SLICE_US;
    for (struct site *site = NULL; (site = site_next(site));) {
        if (site->awaits_census &&
            (clock_monotonic_us() >= until_us ||
             !flow_group_sweep(&site->flows, SWEEP_CENSUS, until_us, list_flow, slice->body)))
            return;
        site->awaits_census = false;
    }
    slice->is_last = true;
}

static void advance_census(struct watch *watch, struct buffer *body)
{
    int64_t now_ms = clock_monotonic_ms();
    if (watch->census == CENSUS_WAITING) {
        if (census_taker && now_ms - census_taker->sliced_ms < CENSUS_PATIENCE_MS)
            return;
        if (census_taker)
            census_taker->census = CENSUS_WAITING; /* it starts again, if it reads again */
        census_taker = watch;
        watch->census = CENSUS_RUNNING;
        watch->worker = 0;
        workers_call(begin_census, NULL);
    }
    assert(census_taker == watch);
    watch->sliced_ms = now_ms;
    while (body->length == 0 && !body->failed && watch->worker < workers_count()) {
        struct slice slice = {.body = body};
        worker_call(worker_at(watch->worker), take_slice, &slice);
        watch->worker += slice.is_last;
    }
    if (watch->worker == workers_count()) {
        watch->census = CENSUS_DONE;
        census_taker = NULL;
    }
}

static bool produce(struct http_source *source, struct buffer *body)
{
    struct watch *watch = CONTAINER_OF(source, struct watch, source);
    if (watch->census != CENSUS_DONE)
        advance_census(watch, body);
    watcher_take(watch->watcher, body);
    return true;
}

static void watch_free(struct http_source *source)
{
    struct watch *watch = CONTAINER_OF(source, struct watch, source);
    if (census_taker == watch)
        census_taker = NULL;
    watcher_free(watch->watcher);
    free(watch);
}

void watch_serve(struct http_response *response)
{
    struct watch *watch = calloc(1, sizeof *watch);
    if (!watch || !(watch->watcher = watcher_new())) {
        free(watch);
        http_response_printf(response, HTTP_STATUS_SERVICE_UNAVAILABLE,
                             "the daemon takes no more watchers: the limit is %d, if memory allows",
                             WATCHERS_MOST);
        return;
    }
    watch->source = (struct http_source){produce, watch_free, .is_endless = true};
    response->content_type = "application/x-ndjson";
    response->source = &watch->source;
}
