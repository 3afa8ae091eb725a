/* The parcel that has come to this carrier. Only its commit brings it to life: never a hang-up or a
 * timeout, since the predecessor may have gone on with it. */
#include "handover/parcel.h"
#include "handover/parcel_orders.h"
#include "pod/pod_store.h"

static struct {
    struct parcel *parcel;
    struct worker *worker;
    struct cargo cargo; /* of the next one */
    struct arena early; /* has `early_bytes`: the next one itself, if it came ahead */
    ProtobufCBinaryData early_bytes;
    struct error refusal;
} arrival;

enum order_outcome arrival_expect(UNUSED struct message *order, UNUSED struct message *answer)
{
    descriptors_grow_table(TABLE_FOR_HANDOVER);
    return ORDER_DONE;
}

enum order_outcome arrival_take_cargo(struct message *order, UNUSED struct message *answer)
{
    cargo_receive(&arrival.cargo, (uint32_t)order->numbers[0], order->bytes.data, order->bytes.len);
    return ORDER_DONE;
}

static void drop_early_bytes(void)
{
    arena_free(&arrival.early);
    arrival.early_bytes = (ProtobufCBinaryData){0};
}

enum order_outcome arrival_take_early(struct message *order, UNUSED struct message *answer)
{
    drop_early_bytes();
    arrival.early = order->arena;
    arrival.early_bytes = order->bytes;
    order->arena = (struct arena){0};
    return ORDER_DONE;
}

struct opening {
    const SavedParcel *saved;
    struct pod *pod;
    struct descriptors *descriptors;
};

static void open_on_worker(void *argument)
{
    const struct opening *opening = argument;
    arrival.parcel = parcel_open(opening->saved, opening->pod, opening->descriptors, &arrival.cargo,
                                 &arrival.refusal);
}

static bool open_saved(const SavedParcel *saved, struct descriptors *descriptors)
{
    static unsigned turn;
    if (!saved)
        return error_set(&arrival.refusal, "the state is truncated or malformed");
    struct pod *pod = pod_store_find(saved->pod_uid);
    if (!pod)
        return error_set(&arrival.refusal, "pod %s is not served here", saved->pod_uid);
    /* A pooled tunnel is of most use on the worker that accepts the pod's new flows. */
    bool pooled = saved->n_tunnels > 0 && !saved->tunnels[0]->is_server && saved->from_home;
    arrival.worker = pooled ? pod->home : worker_at(turn++ % workers_count());
    worker_call(arrival.worker, open_on_worker, &(struct opening){saved, pod, descriptors});
    return arrival.parcel != NULL;
}

enum order_outcome arrival_open(struct message *order, struct message *answer)
{
    assert(!arrival.parcel);
    struct arena arena = {0};
    const SavedParcel *saved =
        arena_unpack(&arena, &saved_parcel__descriptor,
                     order->bytes.len > 0 ? order->bytes : arrival.early_bytes);
    /* An earlier release sends all that the flows hold in here, so each copy goes at once. */
    arena_free(&order->arena);
    drop_early_bytes();
    bool is_open = open_saved(saved, &order->descriptors);
    arena_free(&arena);
    cargo_clear(&arrival.cargo);
    if (is_open)
        return ORDER_DONE;
    answer->bytes =
        (ProtobufCBinaryData){strlen(arrival.refusal.text), (uint8_t *)arrival.refusal.text};
    return ORDER_REFUSED;
}

enum order_outcome arrival_settle(struct message *order, UNUSED struct message *answer)
{
    if (arrival.parcel)
        worker_call(arrival.worker, order->numbers[0] ? parcel_resume : parcel_discard,
                    arrival.parcel);
    arrival.parcel = NULL;
    drop_early_bytes();
    cargo_clear(&arrival.cargo);
    return ORDER_DONE;
}
