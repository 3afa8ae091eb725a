/* One workload's place in the certificate store, and what users are told of its troubles. */
#pragma once

#include "source/issuer.h"
#include "source/spiffe/spiffe_decode.h"
#include "source/spiffe/subscription.h"

struct holder {
    struct subject subject;              /* of names */
    struct subscription own;             /* stopped if another stream feeds it */
    const struct credential *credential; /* in the store, or NULL */
    /* A new pod's registration takes seconds to reach the agent. While this runs, its connections
     * wait, and troubles are kept back. */
    ev_timer patience;
    struct trouble trouble; /* the latest */
    LIST_ENTRY(holder) link;
};

/* NULL when out of memory. */
struct holder *holder_new(const struct subject *subject);
/* Takes its key out of the store. */
void holder_free(struct holder *holder);

/* Takes over `credential`. True if that is another than it had. */
bool holder_take_grant(struct holder *holder, enum grant_outcome outcome,
                       const struct credential *credential, const struct error *error);
/* One that lasts is logged once. */
void holder_take_trouble(struct holder *holder, const struct trouble *trouble);
/* Logs a trouble of the agent as a whole, unless it is the last one again. NULL ends it. */
void agent_log_trouble(const struct trouble *trouble);
