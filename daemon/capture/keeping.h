/* The rules of one version of the file, held in place in all their namespaces.
 *
 * Rules that are lost come back at once. Rules that someone has changed wait for keeping_renew,
 * since they may be a successor's. A pod's rules that did not come from a file alone (those with
 * options, or another program's) are left as they are. */
#pragma once

#include "capture/places.h"
#include "source/file/warden_link.h"

/* Starts zeroed. */
struct keeping {
    struct rule_set rules;
    struct places places;
    struct kept_place *kept; /* one for each of those */
};

/* Brings every place in line with `keeping->rules`. On failure, call keeping_undo. */
bool keeping_begin(struct keeping *keeping, struct error *error);
/* Takes the rules out of the places that had none before keeping_begin. */
void keeping_undo(struct keeping *keeping);
void keeping_free(struct keeping *keeping);

/* The descriptor on which changes to a place are heard of. When it is readable, call the next. */
int keeping_watch_fd(const struct keeping *keeping, size_t index);
void keeping_review(struct keeping *keeping, size_t index);
/* Installs the rules again in the places that are in `state`. */
void keeping_renew(struct keeping *keeping, enum rules_state state);
/* The worst state of any place, and its cause unless that is RULES_KEPT. */
enum rules_state keeping_state(const struct keeping *keeping, struct error *cause);
