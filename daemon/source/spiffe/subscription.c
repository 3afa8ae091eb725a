#include "source/spiffe/subscription.h"

#include "base/dice.h"
#include "settings/settings.h"
#include "source/backoff.h"
#include "source/spiffe/spiffe.pb-c.h"

enum {
    ANSWER_MOST_BYTES = 20 * MIB,
    STEADY_STREAM_MS = 1000, /* one that was answered and lasted this long was no failure */
    LONGEST_RETRY_MS = 5000, /* about what a registration takes to reach the agent */
    /* The standard asks for no retry at all, but an agent can be upgraded or set up anew. */
    HOPELESS_RETRY_MS = 60000,
};

struct trouble trouble_of_malformed(const char *cause)
{
    struct trouble trouble = {
        TROUBLE_PASSING,
        .cure = "Read the agent's log, and check how its server issues this identity"};
    error_set(&trouble.cause, "an answer was ignored: %s", cause);
    return trouble;
}

/* Grows without leaving a copy of a key behind. */
static bool append_secret(struct buffer *buffer, const uint8_t *bytes, size_t length)
{
    if (buffer->length + length >= buffer->capacity) {
        struct buffer larger = {0};
        if (!buffer_extend(&larger, 2 * (buffer->length + length) + 1))
            return false;
        larger.length = buffer->length;
        if (buffer->length > 0)
            memcpy(larger.data, buffer->data, buffer->length);
        buffer_wipe(buffer);
        *buffer = larger;
    }
    return length == 0 || buffer_append(buffer, bytes, length);
}

static bool on_piece(void *context, const uint8_t *bytes, size_t length, bool ends_message,
                     struct error *error)
{
    struct subscription *subscription = context;
    if (!append_secret(&subscription->arriving, bytes, length))
        return error_set(error, "out of memory");
    if (!ends_message)
        return true;
    ev_timer_stop(worker_loop(), &subscription->timer);
    subscription->is_answered = true;
    struct arena arena = {0};
    const void *answer = arena_unpack(
        &arena, subscription->kind->answer_type,
        (ProtobufCBinaryData){subscription->arriving.length, subscription->arriving.data});
    buffer_wipe(&subscription->arriving);
    bool fitted = !arena.failed;
    if (answer) {
        subscription->kind->on_answer(subscription, answer);
    } else if (fitted) {
        struct trouble trouble = trouble_of_malformed("it cannot be decoded");
        subscription->kind->on_trouble(subscription, &trouble);
    }
    arena_free(&arena);
    return fitted || error_set(error, "out of memory");
}

static bool is_hopeless(enum grpc_code code)
{
    return code == GRPC_INVALID_ARGUMENT || code == GRPC_UNIMPLEMENTED;
}

static struct trouble trouble_of(const struct subscription *subscription,
                                 const struct grpc_status *status)
{
    struct trouble trouble = {TROUBLE_PASSING, "Read the agent's log", status->error};
    if (!status->connected || status->lost) {
        trouble.kind = TROUBLE_UNREACHABLE;
        trouble.cure =
            "Check that the agent runs, that the daemon may open this socket, and that a "
            "broker lists the daemon's ID";
    } else if (status->code == GRPC_PERMISSION_DENIED) {
        trouble.kind = TROUBLE_REFUSED;
        trouble.cure = subscription->kind->refusal_cure;
    } else if (status->code == GRPC_NOT_FOUND) {
        trouble.cure = "Check that the agent has the k8s attestor, and reaches this node's kubelet";
    } else if (status->code == GRPC_UNAUTHENTICATED) {
        trouble.cure = "List the daemon's ID among the agent's brokers";
    } else if (is_hopeless(status->code)) {
        trouble.cure = "Check that the socket is that of this API, and that the agent allows this "
                       "kind of request";
    }
    return trouble;
}

static void on_end(void *context, const struct grpc_status *status)
{
    struct subscription *subscription = context;
    subscription->call = NULL;
    buffer_wipe(&subscription->arriving);
    if (subscription->is_answered && worker_now_ms() - subscription->opened_ms >= STEADY_STREAM_MS)
        subscription->failures = 0;
    int64_t delay_ms = backoff_delay_ms(subscription->failures++, dice_roll());
    worker_start_timer(&subscription->timer, is_hopeless(status->code)
                                                 ? HOPELESS_RETRY_MS
                                                 : MIN(delay_ms, LONGEST_RETRY_MS));
    /* An agent that restarts is no trouble unless it stays away. */
    if (subscription->is_answered && (status->code == GRPC_OK || status->code == GRPC_UNAVAILABLE))
        return;
    struct trouble trouble = trouble_of(subscription, status);
    subscription->kind->on_trouble(subscription, &trouble);
}

static void give_up(struct subscription *subscription, const char *cause)
{
    struct grpc_status status = {.code = GRPC_INTERNAL, .connected = true};
    error_set(&status.error, "%s", cause);
    grpc_cancel(subscription->call);
    on_end(subscription, &status);
}

static void on_timer(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    static const struct grpc_stream_handler handler = {on_piece, on_end};
    static const Spiffe__Empty empty = SPIFFE__EMPTY__INIT;
    struct subscription *subscription = CONTAINER_OF(timer, struct subscription, timer);
    if (subscription->call) {
        give_up(subscription, "the agent did not answer within spireTimeout");
        return;
    }
    const struct subscription_kind *kind = subscription->kind;
    struct arena arena = {.is_scratch = true};
    const ProtobufCMessage *request =
        kind->make_request ? kind->make_request(subscription, &arena) : &empty.base;
    if (request && !arena.failed)
        subscription->call = grpc_subscribe(subscription->channel, kind->method, request,
                                            ANSWER_MOST_BYTES, &handler, subscription);
    arena_free(&arena);
    subscription->opened_ms = worker_now_ms();
    subscription->is_answered = false;
    if (subscription->call)
        worker_start_timer(timer, settings.spire_timeout_ms);
    else
        give_up(subscription, "out of memory");
}

void subscription_start(struct subscription *subscription, struct grpc_channel *channel,
                        const struct subscription_kind *kind)
{
    subscription_stop(subscription);
    subscription->kind = kind;
    subscription->channel = channel;
    ev_init(&subscription->timer, on_timer);
    worker_start_timer(&subscription->timer, 0);
}

void subscription_stop(struct subscription *subscription)
{
    ev_timer_stop(worker_loop(), &subscription->timer);
    grpc_cancel(subscription->call);
    buffer_wipe(&subscription->arriving);
    *subscription = (struct subscription){0};
}
