/* A flow: one application connection, from its arrival to its line in the access log. */
#pragma once

#include "proxy/relay.h"
#include "proxy/site.h"

/* What a flow needs only until it is established. Each kind of flow embeds one. */
struct setup {
    /* Cancels every wait. `reason` is REASON_NONE on success. */
    void (*release)(struct setup *setup, enum reason reason);
    struct flow *flow;
    struct task reap;
};

struct flow {
    struct site *site;
    LIST_ENTRY(flow) listed;
    struct setup *setup; /* NULL once established */
    struct traffic_series *series;
    struct flow_facts facts;
    bool is_routed;     /* the facts say more than addresses */
    bool is_authorized; /* inbound: `target` passed the policies, and is checked on each change */
    struct address target;
    uint16_t load_slot;  /* see route_memory.h */
    unsigned refused_by; /* see parcel.h */
    struct relay relay;
    struct task reap;
};

/* NULL when out of memory. Without a `site`, flow_place gives it one later. */
struct flow *flow_new(struct site *site, bool inbound, const struct address *source);
void flow_place(struct flow *flow, struct site *site);
/* A flow for a redirected connection, with its facts.original. Takes over `fd`, even on NULL. */
struct flow *flow_capture(struct site *site, bool inbound, int fd, const struct address *client);
/* Gives the flow a zeroed setup of `size` bytes, which begins with a struct setup. When out of
 * memory, closes the flow and returns NULL. */
void *flow_begin_setup(struct flow *flow, size_t size,
                       void (*release)(struct setup *setup, enum reason reason));
void flow_end_setup(struct flow *flow, enum reason reason);
/* Ends the setup and starts the relay, which must have both its sides. */
void flow_establish(struct flow *flow);
/* Logs and counts the flow and closes its sides. The first cause wins. The memory lasts until the
 * loop's turn ends. */
void flow_close(struct flow *flow, enum reason reason, const char *cause);
/* Like flow_close, without a word: the flow lives on in a successor. */
void flow_forget(struct flow *flow, enum reason reason);
