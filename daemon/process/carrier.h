/* The keeper's hold on its carrier: starts it, gives it orders, and replaces it when it dies. It
 * believes nothing that the carrier answers. For the keeper's control thread only. */
#pragma once

#include "base/codec.h"
#include "base/error.h"
#include "process/orders.h"

/* Starts the first. `set_up` gives each new one all that it must know, beginning with ORDER_SET_UP.
 * `on_ended` runs in place of a restart once the daemon is stopping. */
bool carrier_start(bool (*set_up)(struct error *error), void (*on_ended)(void),
                   struct error *error);
/* Lets it write its last log lines and exit, and waits for that. Harmless if there is none. */
void carrier_stop(void);

bool carrier_is_running(void);
/* How many have died. It also tells one carrier from the next. */
uint64_t carrier_deaths(void);

/* Gives an order once. `answer` may be NULL; otherwise it is zeroed, and must be freed whatever the
 * outcome. Without `takes_body` it gets only numbers. A carrier that does not answer is ended. */
enum order_outcome carrier_try(const struct message *order, struct message *answer,
                               bool takes_body);
/* Gives it again for as long as there is no room. A carrier that cannot follow the keeper must not
 * go on with what it knew before, so in the end it is replaced. */
enum order_outcome carrier_order(const struct message *order, struct message *answer,
                                 bool takes_body);
/* The same for an order whose bytes `write` makes. */
void carrier_order_written(enum order_kind kind, void (*write)(struct codec *codec, void *context),
                           void *context);
/* For a caller that lacks the memory to make an order: waits a moment, and says whether to try
 * again.
 * `*waits` starts at 0. */
bool carrier_await_room(unsigned *waits);
/* The cause in an answer that is ORDER_REFUSED. */
void carrier_refusal(const struct message *answer, struct error *out);
