/* A flow: one application connection, from its arrival to its line in the access log. */
#pragma once

#include "base/margin.h"
#include "flow/relay.h"
#include "telemetry/flow_event.h"

/* Any state may be followed by FLOW_CLOSED. */
enum flow_state {
    FLOW_ARRIVED,     /* only its addresses are known */
    FLOW_ROUTED,      /* its facts are too. Outbound, it is on its way to the next hop */
    FLOW_ADMITTED,    /* inbound: `target` has passed the policies, and is being dialled */
    FLOW_ESTABLISHED, /* the relay runs */
    FLOW_HELD,        /* in a hand-over: it is in no group, and touches no socket */
    FLOW_CLOSED,      /* waiting to be freed */
};

enum {
    SWEEP_SLICE_US = 2000 /* of one turn */
};

/* Walks over a group that may take several turns of the loop. Each keeps its own place. */
enum flow_sweep {
    SWEEP_AUTHORIZE,
    SWEEP_STALLS,
    SWEEP_STOP,
    SWEEP_CENSUS,
    SWEEP_COUNT,
};

/* The flows that one pod has on one worker. */
struct flow_group {
    LIST_HEAD(, flow) members;
    struct flow *places[SWEEP_COUNT]; /* where each sweep goes on, or NULL */
    bool is_sweeping[SWEEP_COUNT];
    struct stalls stalls;
    struct log_ration refusals; /* its own, so that a flood hides no other pod's lines */
};

/* What a flow needs only until it is established. Each kind of flow embeds one. */
struct setup {
    /* Cancels every wait. `reason` is REASON_NONE on success. */
    void (*release)(struct setup *setup, enum reason reason);
    struct flow *flow;
    struct task reap;
};

/* Half of an idle flow's memory is this, so it and its parts are laid out without holes. */
struct flow {
    struct flow_facts facts;
    struct relay relay;
    struct address target; /* inbound: what the policies judge, again after each change */
    enum flow_state state : 8;
    unsigned mark; /* a note that only the hand-over reads; 0 at first */
    struct flow_group *group;
    union {
        LIST_ENTRY(flow) listed;
        struct task reap; /* once it is closed, and in no group */
    };
    struct setup *setup; /* NULL once established */
    uint32_t *load;      /* a count of the flows on its route that includes it, or NULL */
};
ASSERT_MARGINS(struct flow, relay, relay);

/* Begins the sweep, or goes on with it, until about `until_us` by the monotonic clock. True once it
 * has reached the end. It passes over flows that joined meanwhile. `visit` may close any. */
bool flow_group_sweep(struct flow_group *group, enum flow_sweep sweep, int64_t until_us,
                      void (*visit)(void *context, struct flow *flow), void *context);

/* NULL when out of memory. Without a `group` it is held, and is to be restored. */
struct flow *flow_new(struct flow_group *group, bool inbound, const struct address *source);
/* A flow for a redirected connection, with its facts.original. Takes over `fd`, even on NULL. */
struct flow *flow_capture(struct flow_group *group, bool inbound, int fd,
                          const struct address *client);
/* For FLOW_ROUTED and FLOW_ADMITTED. False if that is out of turn: the flow is then closed. */
bool flow_enter(struct flow *flow, enum flow_state next);
/* Keeps what the policies have said of it, at first or again. Both are names, or NULL. */
void flow_note_verdict(struct flow *flow, const char *policy, const char *dry_run_denier);
/* Moves the flow from the count that it is in to `load`. Either may be NULL. */
void flow_set_load(struct flow *flow, uint32_t *load);
/* Gives the flow a zeroed setup of `size` bytes, which begins with a struct setup. When out of
 * memory, closes the flow and returns NULL. */
void *flow_begin_setup(struct flow *flow, size_t size,
                       void (*release)(struct setup *setup, enum reason reason));
/* Ends the setup and starts the relay, which must have both its sides. */
void flow_establish(struct flow *flow);
/* Logs and counts the flow and closes its sides. The first cause wins. The memory lasts until the
 * loop's turn ends. */
void flow_close(struct flow *flow, enum reason reason, const char *cause);

/* For an established flow. One of the other two follows. */
void flow_hold(struct flow *flow);
void flow_resume(struct flow *flow, struct flow_group *group);
/* Between those two, for one that changes workers: on the one, and then on the other. */
void flow_leave_worker(struct flow *flow);
void flow_join_worker(struct flow *flow);
/* Like flow_close, without a word: the flow lives on in another process. */
void flow_forget(struct flow *flow);
