#include "base/clock.h"
#include "mesh/authz/missing_policy.h"
#include "mesh/endpoints.h"
#include "mesh/store.h"

void mesh_announce(void)
{
    EACH_OBSERVER (store_for_writer(), on_change)
        observer->on_change();
}

void mesh_announce_synced(void)
{
    store_lock_for_writing();
    store_for_writer()->is_synced = true;
    mesh_unlock();
    EACH_OBSERVER (store_for_writer(), on_synced)
        observer->on_synced();
    mesh_announce();
}

void mesh_announce_overdue_policy(void)
{
    store_lock_for_writing();
    store_for_writer()->policy_generation++;
    mesh_unlock();
    EACH_OBSERVER (store_for_writer(), on_overdue)
        observer->on_overdue();
    mesh_announce();
}

void mesh_set_egress(enum egress_mode mode)
{
    struct mesh *mesh = store_for_writer();
    if (mesh->egress == mode)
        return;
    store_lock_for_writing();
    mesh->egress = mode;
    mesh->policy_generation++;
    mesh_unlock();
    mesh_announce();
}

bool record_list_push(struct record_list *list, struct record *record)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 2;
        struct record **records = reallocarray(list->records, capacity, sizeof(void *));
        if (!records) {
            record_unref(record);
            return false;
        }
        list->records = records;
        list->capacity = capacity;
    }
    list->records[list->count++] = record;
    return true;
}

void record_list_free(struct record_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        record_unref(list->records[i]);
    free(list->records);
    *list = (struct record_list){0};
}

bool mesh_change_add(struct mesh_change *change, struct record *record)
{
    return record && record_list_push(&change->added, record);
}

bool mesh_change_remove(struct mesh_change *change, const struct record *record)
{
    return record_list_push(&change->removed, record_ref(record));
}

void mesh_change_discard(struct mesh_change *change)
{
    record_list_free(&change->added);
    record_list_free(&change->removed);
    free(change->ranges);
    *change = (struct mesh_change){0};
}

static struct record *held_in_place_of(const struct mesh *mesh, const struct record *record)
{
    return (struct record *)mesh_find_record(mesh, record->kind, record->origin, record->key);
}

static bool same_place(const struct record *a, const struct record *b)
{
    return a->kind == b->kind && a->origin == b->origin && strcmp(a->key, b->key) == 0;
}

static void drop(struct record_list *list, size_t index)
{
    record_unref(list->records[index]);
    list->records[index] = NULL;
}

static void close_gaps(struct record_list *list)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->records[i])
            list->records[kept++] = list->records[i];
    list->count = kept;
}

/* Of records for one place, keeps the last. */
static bool drop_overwritten(struct record_list *added)
{
    if (added->count < 2)
        return true;
    struct hash_index seen = {0};
    bool ok = true;
    for (size_t i = added->count; ok && i-- > 0;) {
        uint32_t hash = hash_text(added->records[i]->key);
        bool is_overwritten = false;
        HASH_INDEX_FOREACH (const struct record, later, &seen, hash)
            is_overwritten |= same_place(later, added->records[i]);
        if (is_overwritten)
            drop(added, i);
        else
            ok = hash_index_add(&seen, hash, added->records[i]);
    }
    hash_index_clear(&seen);
    close_gaps(added);
    return ok;
}

/* The wait for a policy runs from when it was first listed, not from the latest update. */
static void keep_listing_times(struct workload *after, const struct workload *before)
{
    for (size_t i = 0; i < after->policy_count; i++) {
        for (size_t step = 0; step < before->policy_count; step++) {
            const struct listed_policy *old = &before->policies[(i + step) % before->policy_count];
            if (old->key == after->policies[i].key) {
                after->policies[i].since_ms = old->since_ms;
                break;
            }
        }
    }
}

/* `replaced` gets, for each added record, the one that it replaces or NULL. */
static bool find_replaced(struct mesh *mesh, const struct record_list *added,
                          struct record_list *replaced)
{
    for (size_t i = 0; i < added->count; i++) {
        struct record *before = held_in_place_of(mesh, added->records[i]);
        if (!record_list_push(replaced, record_ref(before)))
            return false;
        if (added->records[i]->kind != RECORD_WORKLOAD || mesh->options.is_copy)
            continue;
        struct workload *after = (struct workload *)added->records[i];
        after->arrival = before ? ((struct workload *)before)->arrival : (uint32_t)mesh->arrivals++;
        if (before)
            keep_listing_times(after, (struct workload *)before);
    }
    return true;
}

/* A policy may go before the workloads stop listing it, so its wait begins again. Which ones go
 * does not matter: the time of one that stays is never read. */
static void restart_waits(const struct mesh *mesh, const struct record_list *removed,
                          int64_t now_ms)
{
    size_t first = 0;
    while (first < removed->count && removed->records[first]->kind != RECORD_POLICY)
        first++;
    if (first == removed->count)
        return;
    const struct workload *workload;
    for (size_t at = 0; (workload = mesh_next_local(mesh, &at));) {
        for (size_t i = 0; i < workload->policy_count; i++)
            if (!policy_is_missing(mesh, &workload->policies[i]))
                workload->policies[i].since_ms = now_ms;
    }
}

/* The list keeps its own references, so nothing is freed under the lock. */
static void unlink_all(struct mesh *mesh, const struct record_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->records[i] && list->records[i]->held) {
            store_unlink(mesh, list->records[i]);
            record_unref(list->records[i]);
        }
    }
}

/* Linking can fail and unlinking cannot, so all linking comes first. */
static bool swap_records(struct mesh *mesh, const struct mesh_change *change,
                         const struct record_list *replaced)
{
    for (size_t i = 0; i < change->added.count; i++) {
        if (!store_link(mesh, change->added.records[i])) {
            unlink_all(mesh, &change->added);
            return false;
        }
        record_ref(change->added.records[i]);
    }
    unlink_all(mesh, replaced);
    restart_waits(mesh, &change->removed, change->applied_ms);
    unlink_all(mesh, &change->removed);
    return true;
}

/* Sorts outside the lock. Until it is done, or if memory is short, balancing is only slower. */
static void reorder_endpoints(const struct mesh *mesh, const struct record_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->records[i]->kind != RECORD_SERVICE)
            continue;
        struct endpoints *endpoints = store_endpoints(mesh, list->records[i]->key);
        if (!endpoints || !endpoints->service)
            continue;
        struct balancing order = endpoints_order_for(endpoints->service);
        if (endpoints_are_in_order(endpoints, &order))
            continue;
        const struct workload **unsorted = endpoints->workloads;
        const struct workload **sorted = endpoints_sorted(endpoints, &order);
        if (!sorted)
            continue;
        store_lock_for_writing();
        endpoints->workloads = sorted;
        endpoints->order = order;
        mesh_unlock();
        free(unsorted);
    }
}

static const struct workload *if_on_this_node(const struct mesh *mesh, const struct record *record)
{
    const struct workload *workload = (const struct workload *)record;
    bool here = record && record->kind == RECORD_WORKLOAD && *workload->node &&
                strcmp(workload->node, mesh->options.node_name) == 0;
    return here ? workload : NULL;
}

static void report_node_workloads(const struct mesh *mesh, const struct mesh_change *change,
                                  const struct record_list *replaced)
{
    for (size_t i = 0; i < replaced->count; i++) {
        const struct workload *before = if_on_this_node(mesh, replaced->records[i]);
        const struct workload *after = if_on_this_node(mesh, change->added.records[i]);
        if (before || after)
            EACH_OBSERVER (mesh, on_node_workload)
                observer->on_node_workload(before, after);
    }
    for (size_t i = 0; i < change->removed.count; i++) {
        const struct workload *before = if_on_this_node(mesh, change->removed.records[i]);
        if (before && !held_in_place_of(mesh, &before->record))
            EACH_OBSERVER (mesh, on_node_workload)
                observer->on_node_workload(before, NULL);
    }
}

static bool apply(struct mesh *mesh, struct mesh_change *change, bool with_ranges)
{
    struct record_list replaced = {0};
    if (!mesh->options.is_copy)
        change->applied_ms = clock_monotonic_ms();
    bool ok = find_replaced(mesh, &change->added, &replaced);
    if (ok) {
        store_lock_for_writing();
        ok = swap_records(mesh, change, &replaced);
        if (ok && with_ranges) {
            struct cidr *old_ranges = mesh->ranges;
            mesh->policy_generation += change->range_count > 0; /* they deny plaintext */
            mesh->ranges = change->ranges;
            mesh->range_count = change->range_count;
            change->ranges = old_ranges;
        }
        mesh_unlock();
    }
    if (ok) {
        reorder_endpoints(mesh, &change->added);
        reorder_endpoints(mesh, &change->removed);
        EACH_OBSERVER (mesh, on_commit)
            observer->on_commit(change, with_ranges);
        report_node_workloads(mesh, change, &replaced);
    }
    record_list_free(&replaced);
    return ok;
}

bool mesh_commit(struct mesh_change *change, struct error *error)
{
    bool ok = drop_overwritten(&change->added) && apply(store_for_writer(), change, false);
    mesh_change_discard(change);
    return ok || error_set(error, "out of memory");
}

bool mesh_commit_copy(struct mesh_change *change, bool with_ranges)
{
    bool applied = apply(store_for_writer(), change, with_ranges);
    if (applied)
        mesh_change_discard(change);
    return applied;
}

void mesh_mark(enum record_kind kind, enum record_origin origin)
{
    struct record *record;
    for (size_t at = 0; (record = hash_index_each(&store_for_writer()->by_key[kind], &at));)
        if (record->origin == origin)
            record->marked = true;
}

void mesh_unmark(enum record_kind kind, enum record_origin origin, const char *key)
{
    const struct record *record = mesh_find_record(store_for_writer(), kind, origin, key);
    if (record)
        ((struct record *)record)->marked = false;
}

bool mesh_list_marked(enum record_kind kind, enum record_origin origin, struct record_list *out)
{
    const struct record *record;
    for (size_t at = 0; (record = mesh_next_record(store_for_writer(), kind, &at));) {
        if (record->origin == origin && record->marked &&
            !record_list_push(out, record_ref(record)))
            return false;
    }
    return true;
}

/* Leaves in `change` only what differs from the local records held. */
static bool reduce_to_difference(const struct mesh *mesh, struct mesh_change *change)
{
    for (enum record_kind kind = 0; kind < RECORD_KIND_COUNT; kind++)
        mesh_mark(kind, ORIGIN_LOCAL);
    for (size_t i = 0; i < change->added.count; i++) {
        struct record *held = held_in_place_of(mesh, change->added.records[i]);
        if (!held)
            continue;
        held->marked = false;
        const char *version = record_version(held);
        if (*version && strcmp(version, record_version(change->added.records[i])) == 0)
            drop(&change->added, i);
    }
    close_gaps(&change->added);
    bool ok = true;
    for (enum record_kind kind = 0; ok && kind < RECORD_KIND_COUNT; kind++)
        ok = mesh_list_marked(kind, ORIGIN_LOCAL, &change->removed);
    return ok;
}

bool mesh_replace_local(struct mesh_change *change, struct error *error)
{
    struct mesh *mesh = store_for_writer();
    bool ok = drop_overwritten(&change->added) && reduce_to_difference(mesh, change) &&
              apply(mesh, change, true);
    mesh_change_discard(change);
    if (!ok)
        return error_set(error, "out of memory");
    mesh_announce();
    return true;
}
