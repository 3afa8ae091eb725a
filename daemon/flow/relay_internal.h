/* What relay.c, which moves the bytes, and relay_patrol.c share. */
#pragma once

#include "flow/relay.h"

/* relay.c */
/* Whether its pod holds more than its part of the budget. */
bool relay_is_narrow(const struct relay *relay);

bool leg_is_half_closed(const struct leg *leg);
/* Whether another read may be queued for this socket, which already has bytes pending. */
bool leg_has_room_ahead(const struct leg *sink);
/* NULL if the other side is a stream. */
struct leg *relay_other_leg(struct relay *relay, const struct leg *leg);
/* The socket that a flushing relay has left. */
const struct leg *relay_survivor(const struct relay *relay);
/* Whether closing the socket now would discard bytes, or a FIN, that its other end should get. */
bool relay_owes(const struct relay *relay, const struct leg *leg);
void relay_set_reading(struct relay *relay, struct leg *leg, enum read_state state);
/* Each of these three may end the relay. `failure` is an errno value. */
void relay_on_write_failed(struct relay *relay, struct leg *leg, int failure);
void relay_lose_leg(struct relay *relay, struct leg *leg, int failure);
void relay_end(struct relay *relay, enum reason reason, const char *cause);

/* relay_patrol.c. Both may be repeated. */
void patrol_join(struct relay *relay);
void patrol_leave(struct relay *relay);
/* Gives a bare socket the rest of its options. If that fails, the next patrol tries again. */
void relay_equip(struct relay *relay);
