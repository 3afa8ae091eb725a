/* A small child of the keeper that asks conntrack what a redirection changed. That takes a socket
 * which could also change the firewall, so the keeper's filter forbids it one. The child reads only
 * the keeper's questions, which are of a fixed size, and the kernel's answers. */
#pragma once

#include "base/error.h"
#include "io/conntrack.h"

/* Before any secret is read or any thread begins. It ends when the keeper does. */
bool origin_finder_start(struct error *error);
/* Once the keeper has dropped its privileges. The child keeps no more than that has. */
bool origin_finder_confine(bool is_filtered, struct error *error);
/* As conntrack_find_origin, on any of the keeper's threads. */
int origin_finder_ask(const struct place *place, uint8_t protocol, const struct address *client,
                      const struct address *listener, struct origin *out);
