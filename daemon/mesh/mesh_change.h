/* How sources write to the mesh: a change is gathered at leisure and then takes effect at once.
 * Only the control thread calls these, with the mesh unlocked. */
#pragma once

#include "base/error.h"
#include "mesh/mesh.h"

struct record_list {
    struct record **records;
    size_t count;
    size_t capacity;
};

/* Takes over the caller's reference, also when it fails for lack of memory. */
bool record_list_push(struct record_list *list, struct record *record);
void record_list_free(struct record_list *list);

/* Starts zeroed. */
struct mesh_change {
    struct record_list added;
    struct record_list removed;
    struct cidr *ranges; /* from malloc; only mesh_replace_local reads them */
    size_t range_count;
    int64_t applied_ms; /* by the monotonic clock. The mesh sets it, unless it is a copy */
};

/* Takes over the caller's reference, also on failure. The record will replace the one of the same
 * kind, key and origin. False when out of memory, or if `record` is NULL. */
bool mesh_change_add(struct mesh_change *change, struct record *record);
/* Takes a reference of its own. Removals follow additions, and one of a record that the mesh does
 * not hold is harmless. */
bool mesh_change_remove(struct mesh_change *change, const struct record *record);
/* Drops what was gathered and leaves `change` zeroed. */
void mesh_change_discard(struct mesh_change *change);

/* Applies all of `change` or, when out of memory, none, and discards it. Readers wait meanwhile, so
 * keep it short. The observer does not run until mesh_announce. */
bool mesh_commit(struct mesh_change *change, struct error *error);
/* For a copy: as the original's on_commit was told. When out of memory, `change` stays as it is. */
bool mesh_commit_copy(struct mesh_change *change, bool with_ranges);
/* These two tell the observers. */
void mesh_announce(void);
void mesh_announce_synced(void);
/* The wait for a listed policy has ended, which changes verdicts as a new policy would. */
void mesh_announce_overdue_policy(void);

/* Makes the records and ranges of `change` the only ones from local files, all or nothing, then
 * discards it and runs the observer. Unchanged records stay as they are, and so do those from xDS.
 */
bool mesh_replace_local(struct mesh_change *change, struct error *error);

/* To find what a source no longer has: mark its records, unmark or replace each that it sends, and
 * list the rest. Listing fails when out of memory. */
void mesh_mark(enum record_kind kind, enum record_origin origin);
void mesh_unmark(enum record_kind kind, enum record_origin origin, const char *key);
bool mesh_list_marked(enum record_kind kind, enum record_origin origin, struct record_list *out);
