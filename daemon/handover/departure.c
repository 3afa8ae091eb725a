/* The parcel that is leaving this carrier. */
#include "handover/parcel.h"
#include "handover/parcel_orders.h"

static struct departure {
    struct parcel_choice choice;
    enum parcel_progress progress;
    struct worker *worker;
    struct parcel *parcel;
    /* The part of its cargo that was given last, since the keeper may lack the room for it. */
    int64_t parts_given;
    uint32_t queue_number;
    struct iovec part;
} departure;

static void pack(UNUSED void *argument)
{
    enum parcel_progress progress = parcel_pack_next(&departure.choice, &departure.parcel);
    departure.progress = MAX(departure.progress, progress);
}

enum order_outcome departure_pack(struct message *order, struct message *answer)
{
    static unsigned turn;
    assert(!departure.parcel);
    const int64_t *numbers = order->numbers;
    departure =
        (struct departure){.choice = {(unsigned)numbers[PACK_MARK], numbers[PACK_OWN_NAMESPACE],
                                      numbers[PACK_TAKES_CARGO], numbers[PACK_IMPATIENT]}};
    for (unsigned i = 0; !departure.parcel && i < workers_count(); i++) {
        departure.worker = worker_at(turn++ % workers_count());
        worker_call(departure.worker, pack, NULL);
    }
    answer->numbers[PACKED_PROGRESS] = departure.progress;
    const struct parcel *parcel = departure.parcel;
    if (parcel) {
        answer->numbers[PACKED_FLOWS] = (int64_t)parcel->flow_count;
        answer->numbers[PACKED_TUNNELS] = (int64_t)parcel->tunnel_count;
        answer->numbers[PACKED_HAS_CARGO] = parcel->cargo.queues.length > 0;
        answer->bytes = parcel->packed;
        answer->descriptors = parcel->descriptors;
    }
    return ORDER_DONE;
}

enum order_outcome departure_give_cargo(struct message *order, struct message *answer)
{
    if (!departure.parcel)
        return ORDER_REFUSED;
    if (order->numbers[0] == departure.parts_given) {
        departure.queue_number = cargo_next(&departure.parcel->cargo, &departure.part);
        departure.parts_given++;
    }
    answer->numbers[0] = departure.queue_number;
    if (departure.queue_number != 0)
        answer->bytes = (ProtobufCBinaryData){departure.part.iov_len, departure.part.iov_base};
    return ORDER_DONE;
}

enum order_outcome departure_settle(struct message *order, UNUSED struct message *answer)
{
    if (departure.parcel)
        worker_call(departure.worker, order->numbers[0] ? parcel_discard : parcel_resume,
                    departure.parcel);
    departure.parcel = NULL;
    return ORDER_DONE;
}

enum order_outcome departure_end(UNUSED struct message *order, UNUSED struct message *answer)
{
    workers_call(parcels_stay, NULL);
    return ORDER_DONE;
}
