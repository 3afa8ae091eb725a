/* The mesh, as a series of steps. A change takes effect in the carrier as it did in the keeper: all
 * at once, at its commit, however many orders its records filled. */
#include "mesh/mesh.h"
#include "io/worker.h"
#include "mesh/mesh_change.h"
#include "mesh/record_copy.h"
#include "mirror/mirror.h"
#include "process/carrier.h"

enum {
    ORDER_ENOUGH_BYTES = 48 * 1024 /* a carrier's control thread is then away for a millisecond */
};

enum step_kind {
    STEP_ADD,
    STEP_REMOVE,
    STEP_COMMIT,
    STEP_OVERDUE,
    STEP_ANNOUNCE,
};

struct step {
    uint8_t kind;                /* enum step_kind */
    const struct record *record; /* to add or remove */
    /* Of a commit. */
    int64_t applied_ms;
    bool with_ranges;
    const struct cidr *ranges;
    size_t range_count;
    /* Of an announcement. */
    bool is_synced;
    enum egress_mode egress;
};

static struct buffer gathered = {.is_shared = true};

/* A record to remove is known by these. */
static void copy_place(struct codec *codec, const struct record *record)
{
    CODEC_VALUE(codec, record->kind);
    CODEC_VALUE(codec, record->origin);
    codec_text(codec, &record->key);
}

/* All but its record. */
static void copy_step(struct codec *codec, const struct step *step)
{
    CODEC_VALUE(codec, step->kind);
    if (step->kind == STEP_COMMIT) {
        CODEC_VALUE(codec, step->applied_ms);
        CODEC_VALUE(codec, step->with_ranges);
        CODEC_ARRAY(codec, step->ranges, step->range_count);
    } else if (step->kind == STEP_ANNOUNCE) {
        CODEC_VALUE(codec, step->is_synced);
        CODEC_VALUE(codec, step->egress);
    }
}

void mirror_flush_mesh(void)
{
    if (gathered.length > 0)
        carrier_order(&(struct message){ORDER_MESH, .bytes = {gathered.length, gathered.data}},
                      NULL, false);
    buffer_free(&gathered);
    gathered.is_shared = true;
}

static void gather(struct step step)
{
    int saved_errno = errno; /* by which sources tell a lack of memory of their own */
    for (unsigned waits = 0; carrier_is_running(); carrier_await_room(&waits)) {
        size_t length = gathered.length;
        struct codec codec = {.out = &gathered};
        copy_step(&codec, &step);
        if (step.kind == STEP_ADD)
            record_write(&codec, step.record);
        else if (step.kind == STEP_REMOVE)
            copy_place(&codec, step.record);
        if (!gathered.failed)
            break;
        gathered.length = length;
        mirror_flush_mesh();
    }
    if (gathered.length >= ORDER_ENOUGH_BYTES)
        mirror_flush_mesh();
    errno = saved_errno;
}

/* Only this thread writes the mesh, so it needs no lock, and must hold none while it gives orders.
 */
static const struct mesh *unlocked_mesh(void)
{
    const struct mesh *mesh = mesh_lock();
    mesh_unlock();
    return mesh;
}

static void gather_commit(int64_t applied_ms, bool with_ranges)
{
    struct step step = {STEP_COMMIT, .applied_ms = applied_ms, .with_ranges = with_ranges};
    if (with_ranges)
        step.ranges = mesh_ranges(unlocked_mesh(), &step.range_count);
    gather(step);
}

static void on_commit(const struct mesh_change *change, bool with_ranges)
{
    /* Only what came of it: a change may also remove what it adds, or what it replaces. */
    for (size_t i = 0; i < change->added.count; i++)
        if (change->added.records[i]->held)
            gather((struct step){STEP_ADD, .record = change->added.records[i]});
    for (size_t i = 0; i < change->removed.count; i++) {
        const struct record *record = change->removed.records[i];
        if (!mesh_find_record(unlocked_mesh(), record->kind, record->origin, record->key))
            gather((struct step){STEP_REMOVE, .record = record});
    }
    gather_commit(change->applied_ms, with_ranges);
    /* Once a demand is answered, a worker takes what it cannot find for an outside address. */
    if (mesh_is_on_demand(unlocked_mesh()))
        mirror_flush_mesh();
}

static void on_overdue(void)
{
    gather((struct step){.kind = STEP_OVERDUE});
}

static void on_change(void)
{
    gather((struct step){STEP_ANNOUNCE, .is_synced = mesh_is_synced(unlocked_mesh()),
                         .egress = mesh_egress(unlocked_mesh())});
    mirror_flush_mesh();
}

static void on_before_sleep(UNUSED struct ev_loop *loop, UNUSED ev_prepare *watcher,
                            UNUSED int events)
{
    mirror_flush_mesh();
}

void mirror_follow_mesh(void)
{
    static struct mesh_observer observer = {
        .on_change = on_change, .on_commit = on_commit, .on_overdue = on_overdue};
    static ev_prepare before_sleep;
    mesh_observe(&observer);
    ev_prepare_init(&before_sleep, on_before_sleep);
    ev_prepare_start(worker_loop(), &before_sleep);
}

void mirror_send_mesh(void)
{
    gathered.length = 0; /* it was for the carrier before */
    /* No pod is served yet, so it need not come all at once. Services go before their endpoints,
     * which are then sorted as they come. */
    for (int kind = RECORD_KIND_COUNT - 1; kind >= 0; kind--) {
        const struct record *record = NULL;
        for (size_t at = 0; (record = mesh_next_record(unlocked_mesh(), kind, &at));) {
            gather((struct step){STEP_ADD, .record = record});
            gather_commit(0, false);
        }
    }
    gather_commit(0, true);
    on_change();
}

/* The carrier's end. */

static struct mesh_change staged;

static bool stage_removal(struct codec *codec)
{
    struct record place = {0};
    copy_place(codec, &place);
    const struct record *record =
        mesh_find_record(unlocked_mesh(), place.kind, place.origin, place.key);
    return !record || mesh_change_remove(&staged, record);
}

static bool commit(const struct step *step)
{
    size_t size = step->range_count * sizeof *step->ranges;
    free(staged.ranges);
    staged.ranges = size > 0 ? malloc(size) : NULL;
    if (size > 0 && !staged.ranges)
        return false;
    if (size > 0)
        memcpy(staged.ranges, step->ranges, size);
    staged.range_count = step->range_count;
    staged.applied_ms = step->applied_ms;
    return mesh_commit_copy(&staged, step->with_ranges);
}

/* False when out of memory, and nothing has then changed. */
static bool take_step(struct codec *codec)
{
    struct step step = {0};
    copy_step(codec, &step);
    if (codec_has_failed(codec))
        return false;
    switch ((enum step_kind)step.kind) {
    case STEP_ADD:
        return mesh_change_add(&staged, record_read(codec));
    case STEP_REMOVE:
        return stage_removal(codec);
    case STEP_COMMIT:
        return commit(&step);
    case STEP_OVERDUE:
        mesh_announce_overdue_policy();
        break;
    case STEP_ANNOUNCE:
        mesh_set_egress(step.egress);
        if (step.is_synced && !mesh_is_synced(unlocked_mesh()))
            mesh_announce_synced();
        else
            mesh_announce();
        break;
    }
    return true;
}

enum order_outcome mirror_take_mesh(struct message *order, UNUSED struct message *answer)
{
    static size_t taken; /* of an order that found no room, and comes again */
    while (taken < order->bytes.len) {
        struct codec codec = {.in = {order->bytes.len - taken, order->bytes.data + taken},
                              .arena.is_scratch = true};
        bool is_taken = take_step(&codec);
        arena_free(&codec.arena);
        if (!is_taken)
            return ORDER_NO_ROOM;
        taken = order->bytes.len - codec.in.len;
    }
    taken = 0;
    return ORDER_DONE;
}
