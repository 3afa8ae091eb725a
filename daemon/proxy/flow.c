#include "proxy/flow.h"

#include "base/name.h"
#include "proxy/route_memory.h"
#include "telemetry/access_log.h"
#include "telemetry/counters.h"
#include "telemetry/traffic.h"

#include <stdlib.h>

static int64_t *gauge_of(const struct flow *flow)
{
    return &counters[flow->facts.inbound ? COUNTER_SOCKETS_INBOUND : COUNTER_SOCKETS_OUTBOUND];
}

static void on_relay_done(struct relay *relay, enum reason reason, const char *cause)
{
    flow_close(CONTAINER_OF(relay, struct flow, relay), reason, cause);
}

struct flow *flow_new(struct site *site, bool inbound, const struct address *source)
{
    struct flow *flow = calloc(1, sizeof *flow);
    if (!flow)
        return NULL;
    flow->facts.inbound = inbound;
    flow->facts.source = *source;
    flow->facts.start_ms = worker_now_ms();
    relay_init(&flow->relay, on_relay_done);
    if (site)
        flow_place(flow, site);
    return flow;
}

void flow_place(struct flow *flow, struct site *site)
{
    flow->site = site;
    flow->relay.stall.stalls = &site->stalls;
    LIST_INSERT_HEAD(&site->flows, flow, listed);
    ++*gauge_of(flow);
}

static void on_reap_setup(struct task *task)
{
    free(CONTAINER_OF(task, struct setup, reap));
}

void *flow_begin_setup(struct flow *flow, size_t size,
                       void (*release)(struct setup *setup, enum reason reason))
{
    struct setup *setup = calloc(1, size);
    if (!setup) {
        flow_close(flow, REASON_OVERLOADED, "out of memory");
        return NULL;
    }
    *setup = (struct setup){.release = release, .flow = flow, .reap.run = on_reap_setup};
    flow_end_setup(flow, REASON_NONE);
    flow->setup = setup;
    return setup;
}

void flow_end_setup(struct flow *flow, enum reason reason)
{
    struct setup *setup = flow->setup;
    if (!setup)
        return;
    flow->setup = NULL;
    setup->release(setup, reason);
    worker_defer(&setup->reap);
}

void flow_establish(struct flow *flow)
{
    flow_end_setup(flow, REASON_NONE);
    flow->series = traffic_open(&flow->facts, false);
    access_log_opened(&flow->facts);
    relay_start(&flow->relay, traffic_bytes(flow->series));
}

static void on_reap(struct task *task)
{
    struct flow *flow = CONTAINER_OF(task, struct flow, reap);
    name_unref(flow->facts.authority_hostname);
    name_unref(flow->facts.peer_identity);
    workload_unref(flow->facts.source_workload);
    workload_unref(flow->facts.destination_workload);
    service_unref(flow->facts.service);
    free(flow);
}

void flow_forget(struct flow *flow, enum reason reason)
{
    flow_end_setup(flow, reason);
    relay_close(&flow->relay, reason);
    route_memory_release(flow->load_slot);
    if (flow->site) {
        LIST_REMOVE(flow, listed);
        --*gauge_of(flow);
    }
    flow->reap.run = on_reap;
    worker_defer(&flow->reap);
}

/* A peer can have thousands of CONNECTs a second refused, or reset them at once. */
static bool is_worth_a_line(const struct flow *flow, enum reason reason)
{
    const struct byte_counts *bytes = &flow->relay.bytes;
    bool fruitless =
        !flow->series || (reason == REASON_RESET && bytes->sent + bytes->received == 0);
    return !fruitless || !flow->facts.inbound || !log_enabled(LOG_ERROR, LOG_ACCESS) ||
           log_ration_allows(&flow->site->refusals, LOG_ACCESS, worker_now_ms());
}

void flow_close(struct flow *flow, enum reason reason, const char *cause)
{
    if (flow->relay.state == RELAY_DONE)
        return;
    if (flow->is_routed) {
        traffic_close(flow->series ? flow->series : traffic_open(&flow->facts, false), reason);
        if (is_worth_a_line(flow, reason))
            access_log_complete(&flow->facts, &flow->relay.bytes, cause, worker_now_ms());
    } else {
        access_log_refused(&flow->facts, cause, worker_now_ms());
    }
    flow_forget(flow, reason);
}

struct flow *flow_capture(struct site *site, bool inbound, int fd, const struct address *client)
{
    struct flow *flow = flow_new(site, inbound, client);
    if (!flow) {
        share_close(fd);
        return NULL;
    }
    relay_set_socket(inbound ? &flow->relay.remote : &flow->relay.local, fd);
    if (socket_original_destination(fd, ip_is_v4(&client->ip), &flow->facts.original)) {
        socket_shed_transparency(fd, &flow->facts.original);
        return flow;
    }
    flow_close(flow, REASON_NO_ROUTE, "the connection's destination is unknown");
    return NULL;
}
