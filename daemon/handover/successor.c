/* Shares a predecessor's listeners without accepting on them, and later takes its flows. */
#include "base/clock.h"
#include "base/log.h"
#include "base/settings.h"
#include "control/readiness.h"
#include "control/zds.h"
#include "handover/internal.h"
#include "pod/pod_store.h"
#include "proxy/parcel.h"
#include "proxy/proxy.h"
#include "tls/revocation.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    READY_POLL_MS = 10,
    /* A certificate that does not come must not stall a rollout. */
    CERTIFICATE_PATIENCE_MS = 10000,
    MOST_BROKEN_MOVES = 3,
    RESERVED_DESCRIPTORS = 65536,
};

static ev_io link_watcher; /* active while there is a predecessor */
static struct agreement agreement;
static bool released; /* the predecessor accepts no more */
static bool withdrawn;
static bool finished;
static unsigned broken_moves;
static ev_timer ready_poll;
static int64_t synced_ms;
static ev_timer aftermath;

/* A parcel that has been accepted. Only its commit brings it to life: never a hang-up or a timeout,
 * since the predecessor may have gone on with it. */
static struct arrival {
    struct parcel *parcel;
    struct pod *pod;
    struct worker *worker;
    const SavedParcel *saved;
    struct descriptors *descriptors;
    struct error error;
} arrival;

static void open_arrival(void *pod)
{
    /* After the commit it would be too late to find that the flows have no place. */
    if (site_get(pod))
        arrival.parcel = parcel_open(arrival.saved, arrival.descriptors, &arrival.error);
    else
        error_set(&arrival.error, "out of memory");
}

static void commit_arrival(UNUSED void *argument)
{
    parcel_commit(arrival.parcel, arrival.pod);
}

static void discard_arrival(UNUSED void *argument)
{
    parcel_discard(arrival.parcel);
}

static void settle_arrival(void (*outcome)(void *argument))
{
    if (arrival.parcel) {
        worker_call(arrival.worker, outcome, NULL);
        pod_unref(arrival.pod);
    }
    arrival.parcel = NULL;
}

static bool unpack_arrival(struct received *received)
{
    static unsigned turn;
    const HandoverMessage *message = received->message;
    if (message->format != agreement.format)
        return error_set(&arrival.error, "the state is in format %u, not the agreed %u",
                         message->format, agreement.format);
    const SavedParcel *saved =
        arena_unpack(&received->arena, &saved_parcel__descriptor, message->parcel);
    if (!saved)
        return error_set(&arrival.error, "the state is truncated or malformed");
    struct pod *pod = pod_store_find(saved->pod_uid);
    if (!pod)
        return error_set(&arrival.error, "pod %s is not served here", saved->pod_uid);
    /* A pooled tunnel is of most use on the worker that accepts the pod's new flows. */
    bool pooled = saved->n_tunnels > 0 && !saved->tunnels[0]->is_server && saved->from_home;
    arrival.worker = pooled ? pod->home : worker_at(turn++ % workers_count());
    arrival.saved = saved;
    arrival.descriptors = &received->descriptors;
    worker_call(arrival.worker, open_arrival, pod);
    arrival.pod = arrival.parcel ? pod_ref(pod) : NULL;
    return arrival.parcel != NULL;
}

static bool on_parcel(struct received *received, struct error *error)
{
    if (arrival.parcel)
        return error_set(error, "a parcel came before the last one's commit");
    if (unpack_arrival(received))
        return link_send(link_watcher.fd, &MESSAGE_OF(ACCEPT), NULL, error);
    LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "refusing saved state",
               LOG_TEXT("error", arrival.error.text));
    HandoverMessage refusal = MESSAGE_OF(REFUSE);
    refusal.cause = arrival.error.text;
    return link_send(link_watcher.fd, &refusal, NULL, error);
}

static bool handle(struct received *received, struct error *error)
{
    HandoverMessage__Kind kind = received->message->kind;
    if (kind == HANDOVER_MESSAGE__KIND__PARCEL)
        return on_parcel(received, error);
    if (kind == HANDOVER_MESSAGE__KIND__COMMIT) {
        settle_arrival(commit_arrival);
    } else if (kind == HANDOVER_MESSAGE__KIND__STOPPING) {
        released = true;
        pod_set_lender(NULL);
        proxy_set_accepting(true);
    } else if (kind == HANDOVER_MESSAGE__KIND__FINISHED) {
        finished = true;
        predecessor_listen();
        return false;
    }
    return true;
}

/* From the loop, since a hang-up may be noticed in the middle of a ZDS request. */
static void on_aftermath(UNUSED struct ev_loop *loop, UNUSED ev_timer *timer, UNUSED int events)
{
    /* Another daemon may have taken over, or the predecessor may have lost patience with us. */
    struct error error;
    broken_moves += released && !finished;
    bool hopeless = broken_moves >= MOST_BROKEN_MOVES;
    if (hopeless && replacement_is_pending())
        handover_stop(); /* nobody has told the predecessor to stop, so it stays in charge */
    if (withdrawn || (!finished && !hopeless && successor_start(&error)))
        return;
    proxy_set_accepting(true);
    predecessor_listen();
    zds_redial(); /* istio-cni's latest connection may have been the predecessor's */
    replacement_report(true);
}

static void hang_up(const char *cause)
{
    if (finished)
        LOG(LOG_INFO, LOG_HANDOVER, "took over");
    else if (cause)
        LOG_FIELDS(LOG_WARN, LOG_HANDOVER, "predecessor gone", LOG_TEXT("error", cause));
    settle_arrival(discard_arrival);
    pod_set_lender(NULL);
    ev_io_stop(worker_loop(), &link_watcher);
    close(link_watcher.fd);
    ev_timer_stop(worker_loop(), &ready_poll);
    readiness_set(BLOCKER_CERTIFICATES, false);
    ev_init(&aftermath, on_aftermath);
    worker_start_timer(&aftermath, 0);
}

static void on_message(UNUSED struct ev_loop *loop, ev_io *watcher, int events)
{
    if (worker_rewatch(watcher, events))
        return;
    if (socket_poll(watcher->fd, POLLIN) == 0)
        return; /* borrow has read it */
    struct received received;
    struct error error;
    bool good = link_receive(watcher->fd, &received, &error) && handle(&received, &error);
    link_release(&received);
    if (!good)
        hang_up(error.text);
}

static bool ask_for(const struct pod_spec *spec, struct error *error)
{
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
    bool sent = link_send(link_watcher.fd, &message, &descriptors, error);
    descriptors_forget(&descriptors);
    return sent;
}

static void borrow(const struct pod_spec *spec, int listeners[LISTENER_COUNT])
{
    struct error error;
    bool good = ask_for(spec, &error);
    for (bool answered = false; good && !answered && !released;) {
        struct received received;
        good = link_receive(link_watcher.fd, &received, &error) && handle(&received, &error);
        answered = good && received.message->kind == HANDOVER_MESSAGE__KIND__LEND;
        for (size_t i = 0;
             answered && i < MIN(received.message->n_listener_numbers, LISTENER_COUNT); i++)
            listeners[i] =
                descriptors_take(&received.descriptors, received.message->listener_numbers[i]);
        link_release(&received);
    }
    if (!good)
        hang_up(error.text);
}

static bool lacks_certificate(const struct pod *pod)
{
    const struct mesh *mesh = mesh_lock();
    const struct workload *workload =
        workload_ref(mesh_find_local(mesh, pod->name, pod->namespace, pod->service_account));
    mesh_unlock();
    const struct credential *credential = NULL;
    struct error error;
    enum cert_state state = CERT_AVAILABLE;
    if (workload && !pod->is_self)
        state =
            cert_store_get(pod->certificate_key ? pod->certificate_key : workload->labels.identity,
                           clock_wall_ms(), &credential, &error);
    if (credential)
        credential_unref(credential);
    workload_unref(workload);
    return state != CERT_AVAILABLE;
}

/* The kubelet stops the predecessor as soon as we are ready, so that waits for the certificates. */
static void on_ready_poll(UNUSED struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    readiness_set(BLOCKER_CERTIFICATES, false);
    bool waiting = !readiness_is_ready();
    if (waiting || synced_ms == 0)
        synced_ms = worker_now_ms();
    for (const struct pod *pod = NULL; !waiting &&
                                       worker_now_ms() - synced_ms < CERTIFICATE_PATIENCE_MS &&
                                       (pod = pod_store_next(pod));)
        waiting = lacks_certificate(pod);
    if (waiting) {
        readiness_set(BLOCKER_CERTIFICATES, true);
        worker_start_timer(timer, READY_POLL_MS);
        return;
    }
    struct error error;
    HandoverMessage message = MESSAGE_OF(READY);
    message.replace = replacement_is_pending();
    if (!link_send(link_watcher.fd, &message, NULL, &error))
        hang_up(error.text);
}

/* Each doubling of a threaded process's descriptor table stalls it for milliseconds, which would
 * fall within some parcel's pause. */
static void grow_descriptor_table(int any_fd)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    int highest =
        fcntl(any_fd, F_DUPFD_CLOEXEC, (int)MIN(limit.rlim_cur, RESERVED_DESCRIPTORS) - 1);
    if (highest >= 0)
        close(highest);
}

/* Their file may have been deleted, which lifts nothing. If it is there, it replaces them. */
static bool inherit_revocations(const HandoverHello *hello, struct error *error)
{
    return settings.crl_path[0] == '\0' || revocation_generation() > 0 ||
           revocation_restore(hello->revocation_files, hello->n_revocation_files, error);
}

bool successor_start(struct error *error)
{
    int fd = link_connect(handover_path, error);
    if (fd < 0)
        return false;
    struct received received = {0};
    bool agreed = link_send_hello(fd, error) && link_receive(fd, &received, error) &&
                  link_agree(received.message, &agreement, error) &&
                  inherit_revocations(received.message->hello, error);
    if (agreed)
        LOG_FIELDS(LOG_INFO, LOG_HANDOVER, "following the running daemon",
                   LOG_TEXT("version", received.message->hello->version),
                   LOG_NUMBER("format", agreement.format));
    link_release(&received);
    if (!agreed) {
        close(fd);
        errno = EPROTO;
        return false;
    }
    grow_descriptor_table(fd);
    released = false;
    synced_ms = 0;
    pod_set_lender(borrow);
    ev_io_init(&link_watcher, on_message, fd, EV_READ);
    ev_io_start(worker_loop(), &link_watcher);
    readiness_set(BLOCKER_CERTIFICATES, true);
    ev_init(&ready_poll, on_ready_poll);
    worker_start_timer(&ready_poll, 0);
    return true;
}

bool successor_is_following(void)
{
    return worker_watched(&link_watcher);
}

bool successor_is_receiving(void)
{
    return worker_watched(&link_watcher) && released;
}

void successor_withdraw(void)
{
    withdrawn = true;
    replacement_report(false);
    if (worker_watched(&link_watcher) && !released)
        hang_up(NULL);
}
