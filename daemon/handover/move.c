/* Sends the flows, one parcel at a time, while the workers serve all the others. A parcel is the
 * successor's from the moment that its COMMIT has been sent, and ours in every other case. */
#include "handover/internal.h"
#include "handover/parcel.h"
#include "handover/parcel_orders.h"
#include "log/log.h"
#include "process/carrier.h"
#include "settings/settings.h"

enum {
    /* A move gets this long even if the drain deadline is shorter. */
    MOVE_LEAST_MS = 5000,
    MOVE_PATIENCE_MS = 1000,
    MOVE_POLL_MS = 5,
    /* A longer gap between two steps is a pause of either process, and is not counted. */
    STEP_MOST_MS = 250,
    MOST_CARGO_PARTS = 1 << 20,
};

enum move_state {
    MOVE_NONE,
    MOVE_PACKING,    /* waiting for the timer, to pack the next parcel */
    MOVE_LOADING,    /* waiting for room, to send more of the parcel's cargo */
    MOVE_OFFERED,    /* waiting for ACCEPT or REFUSE */
    MOVE_COMMITTING, /* waiting for the COMMIT to leave */
    MOVE_FINISHING,  /* waiting for the FINISHED to leave */
    MOVE_FINISHED,   /* waiting for the successor to take the socket's path, and hang up */
};

static struct move {
    enum move_state state;
    struct link *link;
    void (*on_finished)(void);
    uint32_t format;
    struct parcel_choice choice;
    enum parcel_progress progress; /* of the last look at the workers */
    bool is_second_round;
    ev_timer step;
    int64_t began_ms;
    int64_t stepped_ms;
    int64_t elapsed_ms;
    struct message parcel; /* the answer to ORDER_PACK_PARCEL; it has bytes while one is held */
    int64_t cargo_parts;
    size_t flows;
    size_t tunnels;
} move;

static bool holds_parcel(void)
{
    return move.parcel.bytes.len > 0;
}

static void enter(enum move_state next)
{
    assert(holds_parcel() == (next >= MOVE_LOADING && next <= MOVE_COMMITTING));
    assert(next == MOVE_NONE || move.state != MOVE_FINISHED);
    move.state = next;
    move.link->awaits_answer = next == MOVE_OFFERED || next >= MOVE_FINISHING;
    ev_timer_stop(worker_loop(), &move.step);
    if (next == MOVE_PACKING || next == MOVE_COMMITTING)
        worker_start_timer(&move.step, move.progress == PARCELS_MOVING ? 0 : MOVE_POLL_MS);
}

static void tell_outcome(bool is_committed)
{
    /* First, or a flow that goes on here and then closes would find its socket still open. */
    message_free(&move.parcel);
    carrier_order(&(struct message){ORDER_SETTLE_DEPARTURE, .numbers = {is_committed}}, NULL,
                  false);
}

static void settle_parcel(void)
{
    bool is_committed = move.state == MOVE_COMMITTING && link_is_flushed(move.link);
    if (is_committed) {
        move.flows += (size_t)move.parcel.numbers[PACKED_FLOWS];
        move.tunnels += (size_t)move.parcel.numbers[PACKED_TUNNELS];
    }
    if (holds_parcel())
        tell_outcome(is_committed);
}

static void finish_if_sent(void)
{
    if (move.state != MOVE_FINISHING || !link_is_flushed(move.link))
        return;
    enter(MOVE_FINISHED);
    LOG_FIELDS(LOG_INFO, LOG_HANDOVER, "handed over", LOG_NUMBER("flows", move.flows),
               LOG_NUMBER("tunnels", move.tunnels),
               LOG_NUMBER("took_ms", worker_now_ms() - move.began_ms));
    move.on_finished();
}

static void pack_parcel(void)
{
    struct message order = {ORDER_PACK_PARCEL,
                            .numbers = {[PACK_MARK] = move.choice.mark,
                                        [PACK_OWN_NAMESPACE] = move.choice.own_namespace,
                                        [PACK_TAKES_CARGO] = move.choice.takes_cargo,
                                        [PACK_IMPATIENT] = move.choice.impatient}};
    enum order_outcome outcome = carrier_try(&order, &move.parcel, true);
    move.cargo_parts = 0;
    move.progress = outcome == ORDER_NO_ROOM ? PARCELS_MOVING : PARCELS_DONE;
    if (outcome == ORDER_DONE)
        move.progress = MIN((uint64_t)move.parcel.numbers[PACKED_PROGRESS], PARCELS_MOVING);
    if (outcome != ORDER_DONE)
        tell_outcome(false);
    else if (!holds_parcel())
        message_free(&move.parcel);
}

/* False after the last part. */
static bool send_cargo(struct link *link)
{
    struct message order = {ORDER_GIVE_CARGO, .numbers = {move.cargo_parts++}};
    struct message part = {0};
    HandoverMessage message = MESSAGE_OF(BYTES);
    if (carrier_order(&order, &part, true) != ORDER_DONE || move.cargo_parts > MOST_CARGO_PARTS)
        link_break(link, "the carrier did not give all of a parcel's bytes");
    message.queue_number = (uint32_t)part.numbers[0];
    message.parcel = part.bytes;
    if (message.queue_number != 0 && !link->has_failed)
        link_send(link, &message, NULL);
    message_free(&part);
    return message.queue_number != 0 || link->has_failed;
}

/* Its cargo goes first, a block at a time and only as fast as the link takes it. */
static void send_parcel(struct link *link)
{
    while (move.state == MOVE_LOADING && !link->has_failed && link_is_flushed(link)) {
        if (move.parcel.numbers[PACKED_HAS_CARGO] && send_cargo(link))
            continue;
        HandoverMessage message = MESSAGE_OF(PARCEL);
        message.format = move.format;
        message.parcel = move.parcel.bytes;
        enter(MOVE_OFFERED);
        link_send(link, &message, &move.parcel.descriptors);
    }
}

static void offer_next(void)
{
    move.elapsed_ms += MIN(worker_now_ms() - move.stepped_ms, STEP_MOST_MS);
    move.stepped_ms = worker_now_ms();
    bool is_late = move.elapsed_ms >= MAX(settings.drain_deadline_ms, MOVE_LEAST_MS) ||
                   lifecycle_stage() >= LIFECYCLE_DRAINED;
    move.choice.impatient = move.elapsed_ms >= MOVE_PATIENCE_MS && move.progress == PARCELS_WAITING;
    move.progress = PARCELS_DONE;
    if (!is_late)
        pack_parcel();
    /* What stayed behind may only have met a moment without memory, in either process. */
    if (move.progress == PARCELS_DONE && !move.is_second_round) {
        move.is_second_round = true;
        move.choice.mark++;
        move.progress = PARCELS_MOVING;
    }
    if (holds_parcel()) {
        enter(MOVE_LOADING);
        send_parcel(move.link);
    } else if (move.progress == PARCELS_DONE) {
        enter(MOVE_FINISHING);
        link_send(move.link, &MESSAGE_OF(FINISHED), NULL);
        finish_if_sent();
    } else {
        enter(MOVE_PACKING);
    }
}

static void on_step(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    if (!link_is_flushed(move.link)) {
        worker_start_timer(timer, MOVE_POLL_MS); /* the link's own patience bounds this */
        return;
    }
    settle_parcel();
    offer_next();
}

bool move_on_message(const HandoverMessage *message)
{
    /* A request that crossed our STOPPING needs no answer. */
    if (move.state == MOVE_OFFERED && message->kind == HANDOVER_MESSAGE__KIND__ACCEPT) {
        enter(MOVE_COMMITTING);
        link_send(move.link, &MESSAGE_OF(COMMIT), NULL);
    } else if (move.state == MOVE_OFFERED && message->kind == HANDOVER_MESSAGE__KIND__REFUSE) {
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "the successor refused some flows, which stay here",
                   LOG_NUMBER("flows", move.parcel.numbers[PACKED_FLOWS]),
                   LOG_TEXT("error", message->cause));
        settle_parcel();
        enter(MOVE_PACKING);
    }
    return move.state != MOVE_FINISHED;
}

void move_begin(struct link *link, const struct agreement *agreement, void (*on_finished)(void))
{
    assert(move.state == MOVE_NONE);
    LOG(LOG_INFO, LOG_HANDOVER, "handing over");
    struct parcel_choice choice = {move.choice.mark + 1, agreement->same_namespace,
                                   agreement->takes_bytes, false};
    link->on_flushed = send_parcel;
    move = (struct move){.link = link,
                         .on_finished = on_finished,
                         .format = agreement->format,
                         .choice = choice,
                         .progress = PARCELS_MOVING,
                         .began_ms = worker_now_ms(),
                         .stepped_ms = worker_now_ms()};
    ev_init(&move.step, on_step);
    enter(MOVE_PACKING);
}

bool move_end(void)
{
    finish_if_sent();
    bool is_complete = move.state == MOVE_FINISHED;
    settle_parcel();
    enter(MOVE_NONE);
    carrier_order(&(struct message){.kind = ORDER_END_MOVE}, NULL, false);
    if (!is_complete)
        LOG_FIELDS(LOG_ERROR, LOG_HANDOVER, "hand-over broke off",
                   LOG_NUMBER("flows_moved", move.flows),
                   LOG_TEXT("error", move.link->failure.text));
    return is_complete;
}
