/* Shares a predecessor's listeners without accepting on them, and later takes its flows. */
#include "base/clock.h"
#include "base/file.h"
#include "base/hash_index.h"
#include "handover/internal.h"
#include "identity/revocation.h"
#include "log/log.h"
#include "mirror/mirror.h"
#include "pod/pod_store.h"
#include "process/carrier.h"
#include "process/readiness.h"
#include "settings/settings.h"
#include "source/file/config_source.h"
#include "source/zds/zds.h"

#include <fcntl.h>
#include <sys/resource.h>

enum {
    READY_POLL_MS = 10,
    /* A certificate that the predecessor lacks too must not stall a rollout. */
    CERTIFICATE_PATIENCE_MS = 10000,
    MOST_BROKEN_MOVES = 3,
};

enum successor_state {
    SUCCESSOR_ALONE,
    SUCCESSOR_GREETING,  /* waiting for the predecessor's HELLO */
    SUCCESSOR_FOLLOWING, /* borrowing listeners, on which only the predecessor accepts */
    SUCCESSOR_RECEIVING, /* it accepts no more, and sends parcels */
    SUCCESSOR_FINISHED,  /* it has sent its last */
};

static enum successor_state state;
static struct link predecessor;
static struct agreement agreement;
static unsigned broken_moves;
static bool is_starting; /* inside successor_start, whose caller deals with a failure */
static ev_timer ready_poll;
static int64_t synced_ms;
static ev_timer aftermath;
static bool tries_again; /* in the aftermath */

/* The request for listeners that is out. */
static struct {
    struct pod_spec *spec; /* or NULL */
    void (*done)(void);
} loan;

/* The parcel that is on its way to the carrier, or held there. */
static struct arrival {
    bool is_accepted;
    bool has_cargo;
    bool has_lost_cargo;
    uint64_t carrier; /* that got the first of the cargo, by carrier_deaths */
} arrival;

/* Until when the predecessor has a pod's certificate, by the wall clock. */
struct rival_certificate {
    int64_t expiry_ms;
    char uid[];
};
static struct hash_index rival_certificates;

static void enter(enum successor_state next)
{
    assert(next == SUCCESSOR_ALONE || next >= state);
    lifecycle_count_peer((next != SUCCESSOR_ALONE) - (state != SUCCESSOR_ALONE));
    state = next;
}

/* Parcels. */

static void settle_arrival(bool is_committed)
{
    carrier_order(&(struct message){ORDER_SETTLE_ARRIVAL, .numbers = {is_committed}}, NULL, false);
    arrival = (struct arrival){0};
}

static void on_cargo(const HandoverMessage *message)
{
    if (!arrival.has_cargo)
        arrival.carrier = carrier_deaths();
    arrival.has_cargo = true;
    struct message order = {ORDER_TAKE_CARGO, .numbers = {message->queue_number},
                            .bytes = message->parcel};
    arrival.has_lost_cargo |= carrier_try(&order, NULL, false) != ORDER_DONE;
}

static bool pass_parcel_on(struct letter *letter, struct error *error)
{
    const HandoverMessage *message = letter->message;
    if (message->format != agreement.format)
        return error_set(error, "the state is in format %u, not the agreed %u", message->format,
                         agreement.format);
    /* A flow must never go on with some of its bytes missing. */
    if (arrival.has_lost_cargo || (arrival.has_cargo && arrival.carrier != carrier_deaths()))
        return error_set(error, "some of the flows' bytes did not reach the carrier");
    struct message order = {ORDER_OPEN_PARCEL, .bytes = message->parcel,
                            .descriptors = letter->descriptors};
    struct message answer = {0};
    enum order_outcome outcome = ORDER_DONE;
    /* A large one goes ahead, so that our copy is gone before the carrier makes its second. */
    if (order.bytes.len > 2 * (size_t)MIB) {
        outcome =
            carrier_try(&(struct message){ORDER_TAKE_EARLY, .bytes = order.bytes}, NULL, false);
        order.bytes = (ProtobufCBinaryData){0};
        arena_free(&letter->arena);
        letter->message = NULL;
    }
    if (outcome == ORDER_DONE)
        outcome = carrier_try(&order, &answer, true);
    error_set(error,
              outcome == ORDER_LOST ? "there is no carrier" : "out of memory or descriptors");
    if (outcome == ORDER_REFUSED)
        carrier_refusal(&answer, error);
    message_free(&answer);
    return outcome == ORDER_DONE;
}

static bool on_parcel(struct letter *letter)
{
    if (arrival.is_accepted)
        return error_set(&predecessor.failure, "a parcel came before the last one's commit");
    struct error error;
    HandoverMessage answer = MESSAGE_OF(ACCEPT);
    arrival = (struct arrival){.is_accepted = pass_parcel_on(letter, &error)};
    if (!arrival.is_accepted) {
        settle_arrival(false);
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "refusing saved state", LOG_TEXT("error", error.text));
        answer = MESSAGE_OF(REFUSE);
        answer.cause = error.text;
    }
    link_send(&predecessor, &answer, NULL);
    return true;
}

/* Listeners. */

/* `letter` is the LEND, or NULL if none will come. */
static void end_loan(struct letter *letter)
{
    struct pod_spec *spec = loan.spec;
    if (!spec)
        return;
    for (size_t i = 0; letter && i < MIN(letter->message->n_listener_numbers, LISTENER_COUNT);
         i++) {
        int fd = descriptors_take(&letter->descriptors, letter->message->listener_numbers[i]);
        spec->listeners[i] = MAX(fd, 0);
    }
    struct rival_certificate *rival =
        letter && letter->message->certificate
            ? hash_index_intern(&rival_certificates, spec->uid,
                                offsetof(struct rival_certificate, uid))
            : NULL;
    if (rival)
        rival->expiry_ms = letter->message->certificate->expiry_ms;
    loan.spec = NULL;
    predecessor.awaits_answer = false;
    if (loan.done)
        loan.done();
}

bool handover_borrow(struct pod_spec *spec, void (*done)(void))
{
    assert(!loan.spec);
    if (state != SUCCESSOR_FOLLOWING)
        return false;
    struct descriptors descriptors = {0};
    HandoverPod pod = HANDOVER_POD__INIT;
    pod.uid = (char *)spec->uid;
    pod.name = (char *)spec->name;
    pod.namespace_name = (char *)spec->namespace;
    pod.service_account = (char *)spec->service_account;
    pod.certificate_key = (char *)spec->certificate_key;
    pod.namespace_number = descriptors_add(&descriptors, spec->namespace_fd);
    pod.is_self = spec->is_self;
    HandoverMessage message = MESSAGE_OF(BORROW);
    message.pod = &pod;
    loan.spec = spec;
    loan.done = done;
    predecessor.awaits_answer = true;
    link_send(&predecessor, &message, &descriptors);
    descriptors_forget(&descriptors);
    while (!done && loan.spec)
        link_wait(&predecessor);
    return done != NULL;
}

/* Readiness. */

/* Without its certificate a pod would refuse every new tunnel, so we wait for as long as the
 * predecessor could do better. A file's certificate is there at once or not at all. */
static bool awaits_certificate(const struct pod *pod)
{
    const struct credential *credential = NULL;
    bool lacks = handover_find_credential(pod, &credential) != CERT_AVAILABLE;
    credential_unref(credential);
    const struct rival_certificate *rival = hash_index_find_text(
        &rival_certificates, pod->uid, offsetof(struct rival_certificate, uid));
    bool rival_has_one = rival ? clock_wall_ms() < rival->expiry_ms : pod->shares_listeners;
    return lacks && (worker_now_ms() - synced_ms < CERTIFICATE_PATIENCE_MS ||
                     (rival_has_one && !config_source_key_path(pod->uid)));
}

static void forget_rival_certificates(void)
{
    void *rival = NULL;
    for (size_t at = 0; (rival = hash_index_each(&rival_certificates, &at));)
        free(rival);
    hash_index_clear(&rival_certificates);
}

/* The kubelet stops the predecessor as soon as we are ready, so that waits for the certificates. */
static void on_ready_poll(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    readiness_set(BLOCKER_CERTIFICATES, false);
    bool waiting = !readiness_is_ready();
    if (waiting || synced_ms == 0)
        synced_ms = worker_now_ms();
    /* One that stops all the same had better give us its flows than drain them. */
    for (const struct pod *pod = NULL;
         !waiting && state == SUCCESSOR_FOLLOWING && (pod = pod_store_next(pod));)
        waiting = awaits_certificate(pod);
    if (waiting) {
        readiness_set(BLOCKER_CERTIFICATES, true);
        worker_start_timer(timer, READY_POLL_MS);
        return;
    }
    carrier_order(&(struct message){.kind = ORDER_EXPECT_PARCELS}, NULL, false);
    HandoverMessage message = MESSAGE_OF(READY);
    message.replace = replacement_is_pending();
    link_send(&predecessor, &message, NULL);
}

/* The link. */

/* Their file may have been deleted, which lifts nothing. If it is there, it replaces them. */
static bool inherit_revocations(const HandoverHello *hello, struct error *error)
{
    return settings.crl_path[0] == '\0' || revocation_generation() > 0 ||
           cert_store_inherit_revocations(hello->revocation_files, hello->n_revocation_files,
                                          error);
}

static bool on_greeting(const HandoverMessage *message)
{
    if (!meeting_agree(&predecessor, message, &agreement) ||
        !inherit_revocations(message->hello, &predecessor.failure))
        return false;
    LOG_FIELDS(LOG_INFO, LOG_HANDOVER, "following the running daemon",
               LOG_TEXT("version", message->hello->version),
               LOG_NUMBER("format", agreement.format));
    enter(SUCCESSOR_FOLLOWING);
    predecessor.awaits_answer = false;
    descriptors_grow_table(TABLE_FOR_HANDOVER);
    synced_ms = 0;
    readiness_set(BLOCKER_CERTIFICATES, true);
    worker_start_timer(&ready_poll, 0);
    return true;
}

static bool on_message(UNUSED struct link *link, struct letter *letter)
{
    HandoverMessage__Kind kind = letter->message->kind;
    if (state == SUCCESSOR_GREETING)
        return on_greeting(letter->message);
    if (kind == HANDOVER_MESSAGE__KIND__PARCEL)
        return on_parcel(letter);
    if (kind == HANDOVER_MESSAGE__KIND__BYTES) {
        on_cargo(letter->message);
    } else if (kind == HANDOVER_MESSAGE__KIND__LEND) {
        end_loan(letter);
    } else if (kind == HANDOVER_MESSAGE__KIND__COMMIT) {
        settle_arrival(true);
    } else if (kind == HANDOVER_MESSAGE__KIND__STOPPING) {
        enter(SUCCESSOR_RECEIVING);
        mirror_set_accepting(true);
        end_loan(NULL);
    } else if (kind == HANDOVER_MESSAGE__KIND__FINISHED) {
        enter(SUCCESSOR_FINISHED);
        predecessor_listen();
    }
    return state != SUCCESSOR_FINISHED;
}

static void hang_up(void)
{
    link_close(&predecessor);
    enter(SUCCESSOR_ALONE);
    settle_arrival(false);
    forget_rival_certificates();
    ev_timer_stop(worker_loop(), &ready_poll);
    readiness_set(BLOCKER_CERTIFICATES, false);
    end_loan(NULL);
}

static void on_lost(struct link *link)
{
    if (state == SUCCESSOR_FINISHED)
        LOG(LOG_INFO, LOG_HANDOVER, "took over");
    else if (state != SUCCESSOR_GREETING)
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "predecessor gone",
                   LOG_TEXT("error", link->failure.text));
    /* Another daemon may have taken over, or the predecessor may have lost patience with us. */
    broken_moves += state == SUCCESSOR_RECEIVING;
    tries_again = state == SUCCESSOR_FOLLOWING || state == SUCCESSOR_RECEIVING;
    hang_up();
    if (!is_starting)
        worker_start_timer(&aftermath, 0);
}

static bool dial(struct error *error)
{
    int fd = meeting_connect(handover_path, error);
    if (fd < 0)
        return false;
    /* To give up on a predecessor that is only paused would cost all its flows, and waiting costs
     * none. */
    predecessor =
        (struct link){on_message, on_lost, .patience_ms = settings.stall_timeout_ms / 3 * 2,
                      .awaits_answer = true};
    link_open(&predecessor, fd);
    enter(SUCCESSOR_GREETING);
    if (meeting_greet(&predecessor))
        return true;
    *error = predecessor.failure;
    hang_up();
    errno = ENOMEM;
    return false;
}

/* From the loop, so that whoever waited for a loan has opened its pod by then. */
static void on_aftermath(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    struct error ignored;
    bool is_hopeless = broken_moves >= MOST_BROKEN_MOVES;
    /* Nobody has told the predecessor to stop, so it stays in charge. */
    if (is_hopeless && replacement_is_pending())
        lifecycle_enter(LIFECYCLE_STOPPING);
    if (lifecycle_stage() > LIFECYCLE_SERVING || (tries_again && !is_hopeless && dial(&ignored)))
        return;
    mirror_set_accepting(true);
    mirror_replace_listeners();
    predecessor_listen();
    zds_redial(); /* istio-cni's latest connection may have been the predecessor's */
    replacement_report(true);
}

bool successor_start(struct error *error)
{
    ev_init(&ready_poll, on_ready_poll);
    ev_init(&aftermath, on_aftermath);
    if (!dial(error))
        return false;
    /* Nothing is served yet, and no pod can be opened before the answer. */
    for (is_starting = true; state == SUCCESSOR_GREETING;)
        link_wait(&predecessor);
    is_starting = false;
    *error = predecessor.failure;
    errno = EPROTO;
    return state != SUCCESSOR_ALONE;
}

void successor_withdraw(void)
{
    replacement_report(false);
    if (state == SUCCESSOR_GREETING || state == SUCCESSOR_FOLLOWING)
        hang_up();
}
