#include "flow/flow.h"

#include "base/clock.h"
#include "base/name.h"
#include "log/check.h"
#include "telemetry/counters.h"
#include "telemetry/traffic.h"

static bool may_enter(const struct flow *flow, enum flow_state next)
{
    switch (flow->state) {
    case FLOW_ARRIVED:
        return next == FLOW_ROUTED;
    case FLOW_ROUTED: /* each attempt brings its own route. Nothing comes in unauthorized */
        return next == FLOW_ROUTED ||
               next == (flow->facts.inbound ? FLOW_ADMITTED : FLOW_ESTABLISHED);
    case FLOW_ADMITTED:
    case FLOW_HELD:
        return next == FLOW_ESTABLISHED;
    case FLOW_ESTABLISHED:
        return next == FLOW_HELD;
    case FLOW_CLOSED:
        break;
    }
    return false;
}

bool flow_enter(struct flow *flow, enum flow_state next)
{
    if (CHECK(may_enter(flow, next)))
        flow->state = next;
    else
        flow_close(flow, REASON_OVERLOADED, CHECK_CAUSE);
    return flow->state == next;
}

static void set_group(struct flow *flow, struct flow_group *group)
{
    counters[flow->facts.inbound ? COUNTER_SOCKETS_INBOUND : COUNTER_SOCKETS_OUTBOUND] +=
        (group != NULL) - (flow->group != NULL);
    for (size_t i = 0; flow->group && i < SWEEP_COUNT; i++)
        if (flow->group->places[i] == flow)
            flow->group->places[i] = LIST_NEXT(flow, listed);
    if (flow->group)
        LIST_REMOVE(flow, listed);
    flow->group = group;
    if (!group)
        return;
    LIST_INSERT_HEAD(&group->members, flow, listed);
    flow->relay.stall.stalls = &group->stalls;
}

bool flow_group_sweep(struct flow_group *group, enum flow_sweep sweep, int64_t until_us,
                      void (*visit)(void *context, struct flow *flow), void *context)
{
    struct flow **place = &group->places[sweep];
    if (!group->is_sweeping[sweep])
        *place = LIST_FIRST(&group->members);
    while (*place) {
        struct flow *flow = *place;
        *place = LIST_NEXT(flow, listed);
        visit(context, flow);
        if (clock_monotonic_us() >= until_us)
            break;
    }
    group->is_sweeping[sweep] = *place != NULL;
    return *place == NULL;
}

void flow_set_load(struct flow *flow, uint32_t *load)
{
    if (flow->load && CHECK(*flow->load > 0))
        --*flow->load;
    if (load)
        ++*load;
    flow->load = load;
}

static void report(struct flow *flow, enum flow_event_kind kind, enum reason reason,
                   const char *cause)
{
    flow_event_report(&(struct flow_event){kind, &flow->facts, &flow->relay.bytes, reason, cause,
                                           worker_now_ms(), &flow->relay.series_bytes,
                                           &flow->group->refusals});
}

static void replace_name(const char **held, const char *name)
{
    if (*held == name)
        return;
    name_unref(*held);
    *held = name_ref(name);
}

void flow_note_verdict(struct flow *flow, const char *policy, const char *dry_run_denier)
{
    bool is_news = dry_run_denier && dry_run_denier != flow->facts.dry_run_denier;
    replace_name(&flow->facts.policy, policy);
    replace_name(&flow->facts.dry_run_denier, dry_run_denier);
    /* A connection that lasts for weeks would otherwise be missed by a dry run, and then cut. */
    if (is_news && flow->state == FLOW_ESTABLISHED)
        report(flow, FLOW_EVENT_AUDITED, REASON_NONE, NULL);
}

static void on_relay_done(struct relay *relay, enum reason reason, const char *cause)
{
    flow_close(CONTAINER_OF(relay, struct flow, relay), reason, cause);
}

struct flow *flow_new(struct flow_group *group, bool inbound, const struct address *source)
{
    struct flow *flow = calloc(1, sizeof *flow);
    if (!flow)
        return NULL;
    flow->state = group ? FLOW_ARRIVED : FLOW_HELD;
    flow->facts.inbound = inbound;
    flow->facts.source = *source;
    flow->facts.start_ms = worker_now_ms();
    relay_init(&flow->relay, on_relay_done);
    set_group(flow, group);
    return flow;
}

struct flow *flow_capture(struct flow_group *group, bool inbound, int fd,
                          const struct address *client)
{
    struct flow *flow = flow_new(group, inbound, client);
    if (!flow) {
        share_close(fd);
        return NULL;
    }
    if (!inbound) {
        relay_set_socket(&flow->relay.local, fd);
    } else if (!relay_set_remote(&flow->relay, fd)) {
        flow_close(flow, REASON_OVERLOADED, "out of memory");
        return NULL;
    }
    if (socket_original_destination(fd, ip_is_v4(&client->ip), &flow->facts.original)) {
        socket_shed_transparency(fd, &flow->facts.original);
        return flow;
    }
    flow_close(flow, REASON_NO_ROUTE, "the connection's destination is unknown");
    return NULL;
}

static void on_reap_setup(struct task *task)
{
    free(CONTAINER_OF(task, struct setup, reap));
}

static void end_setup(struct flow *flow, enum reason reason)
{
    struct setup *setup = flow->setup;
    if (!setup)
        return;
    flow->setup = NULL;
    setup->release(setup, reason);
    task_defer(&setup->reap);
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
    end_setup(flow, REASON_NONE);
    flow->setup = setup;
    return setup;
}

void flow_establish(struct flow *flow)
{
    if (!flow_enter(flow, FLOW_ESTABLISHED))
        return;
    end_setup(flow, REASON_NONE);
    report(flow, FLOW_EVENT_OPENED, REASON_NONE, NULL);
    relay_start(&flow->relay);
    if (!flow->facts.inbound) /* most clients have written by now */
        relay_read_unasked(&flow->relay);
}

void flow_hold(struct flow *flow)
{
    if (!flow_enter(flow, FLOW_HELD))
        return;
    relay_pause(&flow->relay);
    set_group(flow, NULL);
}

void flow_leave_worker(struct flow *flow)
{
    assert(flow->state == FLOW_HELD);
    RELAY_FOREACH_LEG (leg, &flow->relay)
        worker_release_io(&leg->watcher);
    flow_set_load(flow, NULL);
    traffic_leave_worker(flow->relay.series_bytes);
}

void flow_join_worker(struct flow *flow)
{
    flow->relay.series_bytes = traffic_join_worker(&flow->facts, flow->relay.series_bytes);
}

void flow_resume(struct flow *flow, struct flow_group *group)
{
    if (!flow_enter(flow, FLOW_ESTABLISHED))
        return;
    set_group(flow, group);
    if (!flow->relay.series_bytes)
        report(flow, FLOW_EVENT_INHERITED, REASON_NONE, NULL);
    relay_resume(&flow->relay);
}

static void on_reap(struct task *task)
{
    struct flow *flow = CONTAINER_OF(task, struct flow, reap);
    name_unref(flow->facts.authority_hostname);
    name_unref(flow->facts.peer_identity);
    name_unref(flow->facts.policy);
    name_unref(flow->facts.dry_run_denier);
    workload_unref(flow->facts.source_workload);
    workload_unref(flow->facts.destination_workload);
    service_unref(flow->facts.service);
    relay_free(&flow->relay);
    free(flow);
}

static void dispose(struct flow *flow, enum reason reason)
{
    flow->state = FLOW_CLOSED;
    end_setup(flow, reason);
    relay_close(&flow->relay, reason);
    flow_set_load(flow, NULL);
    set_group(flow, NULL);
    flow->reap = (struct task){.run = on_reap};
    task_defer(&flow->reap); /* callers may still hold the flow */
}

void flow_forget(struct flow *flow)
{
    assert(flow->state == FLOW_HELD);
    /* Closing a socket does nothing to it while another process has it too. */
    RELAY_FOREACH_LEG (leg, &flow->relay)
        worker_unregister(leg->watcher.fd);
    dispose(flow, REASON_STOPPED);
}

void flow_close(struct flow *flow, enum reason reason, const char *cause)
{
    if (flow->state == FLOW_CLOSED)
        return;
    assert(flow->state != FLOW_HELD); /* nothing can reach it */
    report(flow,
           flow->state == FLOW_ARRIVED       ? FLOW_EVENT_REFUSED
           : flow->state == FLOW_ESTABLISHED ? FLOW_EVENT_CLOSED
                                             : FLOW_EVENT_FAILED,
           reason, cause);
    dispose(flow, reason);
}
